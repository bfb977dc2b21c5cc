"""Windows for recurrent policies, against a record of the whole run that has no ring."""

from collections import Counter

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_maxent.buffers import make_replay_buffer
from sb3_maxent.buffers.windows import Windows
from sb3_maxent.spaces import make_codec
from tests.buffers.streams import EVENTS, quick

GAMMA = 0.5
# An observation is (env, episode, step within it). The action there is a thousandth of its time, and the reward is its time.
OBSERVATIONS, ACTIONS = spaces.Box(0, np.inf, (3,)), spaces.Box(-1, 1, (1,))


def filled(events, n_rows, **options):
    """The buffer after these events (steps, envs), and the time and event of each observation whose step it still holds."""
    n_envs = len(events[0])
    buffer = make_replay_buffer(n_rows * n_envs, OBSERVATIONS, ACTIONS, n_envs=n_envs, gamma=GAMMA, windows=True, **options)
    obs, held = np.array([[env, 0, 0] for env in range(n_envs)]), {}
    for time, row in enumerate(events):
        next_obs, dones = obs + np.array([0, 0, 1]), np.isin(row, ["terminate", "time limit"])
        infos = [{"TimeLimit.truncated": event == "time limit"} for event in row]
        buffer.add(obs, next_obs, np.full((n_envs, 1), time / 1000), np.full(n_envs, time), dones, infos)
        if time >= len(events) - n_rows:
            held |= {tuple(each): (time, event) for each, event in zip(obs.tolist(), row, strict=True)}
        obs = np.where(np.equal(row, "step")[:, None], next_obs, obs * [1, 1, 0] + [0, 1, 0])
    return buffer, held


def named(windows):
    """The observations that a batch is about."""
    rows = windows.observations[windows.burn_in :].flatten(0, 1)[windows.positions]
    return list(map(tuple, rows.int().tolist()))


@st.composite
def cases(draw):
    n_envs, n_steps = draw(st.integers(1, 3)), draw(st.integers(1, 4))
    row = st.lists(st.sampled_from(["step"] * 8 + EVENTS), min_size=n_envs, max_size=n_envs)
    events = draw(st.lists(row, min_size=1, max_size=40))
    buffer, held = filled(events, draw(st.integers(1, 30)), n_steps=n_steps, compact=draw(st.booleans()))
    windows = Windows(buffer, make_codec(ACTIONS), draw(st.integers(1, 6)), draw(st.integers(1, 8)), draw(st.integers(0, 4)))
    np.random.seed(0)
    return windows, held, draw(st.integers(1, 30))


@quick
@given(cases())
def test_a_window_holds_consecutive_steps_of_one_episode_and_all_of_them_that_fit(case):
    windows, held, batch_size = case
    seen = windows.sample(batch_size).observations
    assert len(seen.observations) == windows.burn_in + windows.length + windows.buffer.n_steps
    for obs, actions, is_real in zip(*(part.unbind(1) for part in seen[:3]), strict=True):
        columns = is_real.flatten().nonzero().flatten().tolist()
        env, episode, first = obs[columns[0]].int().tolist()
        assert columns == list(range(columns[0], columns[-1] + 1))
        assert obs[columns].tolist() == [[env, episode, first + index] for index in range(len(columns))]
        assert columns[0] == 0 or (env, episode, first - 1) not in held
        for index, action in enumerate(actions[columns].tolist()):
            before = held.get((env, episode, first + index - 1))
            assert before or index == 0
            assert action == pytest.approx([before[0] / 1000, 1] if before else [0, 0])


@quick
@given(cases())
def test_each_transition_is_a_stored_one_with_its_n_step_target(case):
    windows, held, batch_size = case
    samples = windows.sample(batch_size)
    for each in (samples.observations, samples.next_observations):
        assert each.is_real[each.burn_in :].flatten()[each.positions].tolist() == [1] * batch_size
    for row, (env, episode, step) in enumerate(named(samples.observations)):
        chain = [held[key] for ahead in range(windows.buffer.n_steps) if (key := (env, episode, step + ahead)) in held]
        assert named(samples.next_observations)[row] == (env, episode, step + len(chain))
        assert samples.actions[row].item() == pytest.approx(held[env, episode, step][0] / 1000)
        assert samples.rewards[row].item() == pytest.approx(sum(GAMMA**k * time for k, (time, _) in enumerate(chain)))
        assert (samples.discounts[row].item(), samples.dones[row].item()) == (GAMMA ** len(chain), chain[-1][1] == "terminate")


@pytest.mark.parametrize("batch_size", [100, 1024])
def test_all_transitions_are_equally_likely(batch_size):
    lengths = [1, 3, 30, 8, 9, 2, 17]
    events = [[event] for length in lengths for event in ["step"] * (length - 1) + ["terminate"]]
    buffer, held = filled(events, n_rows=60)
    np.random.seed(0)
    windows = Windows(buffer, make_codec(ACTIONS), n_windows=64, length=8, burn_in=2)
    counts = Counter(key for _ in range(500) for key in named(windows.sample(batch_size).observations))
    assert counts.keys() == held.keys()
    assert np.array(list(counts.values())) / (500 * batch_size / 60) == pytest.approx(1, abs=0.12)


def test_an_episode_that_fits_is_always_seen_from_its_start():
    buffer, _ = filled([["step"]] * 7 + [["terminate"]], n_rows=20)
    samples = Windows(buffer, make_codec(ACTIONS), n_windows=4, length=8, burn_in=0).sample(32)
    assert th.equal(samples.observations.observations[..., 2], th.arange(9.0)[:, None].expand(9, 4))
    assert Counter(named(samples.observations)) == {(0, 0, step): 4 for step in range(8)}
