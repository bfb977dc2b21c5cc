import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_maxent.observations import map_parts, parts
from tests.buffers.streams import SPACES, VECTOR, Stream, assert_identical, episodes, quick, seeded_sample, streams


@quick
@given(streams(), st.booleans())
def test_compact_samples_equal_those_of_sb3(stream, handle_timeouts):
    kwargs = {"handle_timeout_termination": handle_timeouts}
    plain, compact = stream.empty_buffer(buffer_kwargs=kwargs), stream.empty_buffer(buffer_kwargs=kwargs, compact=True)
    assert type(plain) in (ReplayBuffer, DictReplayBuffer)
    for step in range(len(stream.steps)):
        for buffer in (plain, compact):
            stream.feed(buffer, step, step + 1)
        assert_identical(seeded_sample(compact), seeded_sample(plain))


def at(observations, index):
    return np.concatenate([np.ravel(part[index]) for part in parts(observations)])


def naive_return(stream, first, env, n_steps, gamma):
    """Walk through the whole history, which has no ring. Return the sum, the number of steps and the last step."""
    total = 0.0
    window = stream.steps[first : first + n_steps]
    for length, (step, following) in enumerate(zip(window, [*window[1:], None], strict=True), start=1):
        total += gamma ** (length - 1) * step["reward"][env]
        if following is None or step["done"][env] or (at(step["next_obs"], env) != at(following["obs"], env)).any():
            return total, length, step


@quick
@given(streams(), st.integers(2, 12), st.booleans(), st.booleans())
def test_n_step_returns_equal_a_naive_walk(stream, n_steps, compact, prioritized):
    samples = seeded_sample(stream.buffer(n_steps=n_steps, gamma=0.9, compact=compact, prioritized=prioritized), 64)
    origins = {
        action.tobytes(): (index, env)
        for index, step in list(enumerate(stream.steps))[-stream.n_rows :]
        for env, action in enumerate(step["action"])
    }
    observations, next_observations = (
        map_parts(th.Tensor.numpy, samples[name]) for name in ("observations", "next_observations")
    )
    for i, action in enumerate(samples["actions"].numpy()):
        first, env = origins[action.tobytes()]
        total, length, last = naive_return(stream, first, env, n_steps, gamma=0.9)
        assert samples["rewards"][i].item() == pytest.approx(total, abs=1e-5)
        assert samples["discounts"][i].item() == pytest.approx(0.9**length)
        assert samples["dones"][i].item() == (stream.events[first + length - 1][env] == "terminate")
        assert np.allclose(at(observations, i), at(stream.steps[first]["obs"], env))
        assert np.allclose(at(next_observations, i), at(last["next_obs"], env))


def normalizer(space, mean, variance):
    env = gym.Env()
    env.observation_space, env.action_space = space, VECTOR
    wrapper = VecNormalize(DummyVecEnv([lambda: env]), clip_reward=0.5)
    wrapper.obs_rms.mean[:], wrapper.obs_rms.var[:], wrapper.ret_rms.var = mean, variance, 4.0
    return wrapper


def test_normalized_n_step_returns_equal_those_of_sb3():
    stream, env = Stream(VECTOR, 16, episodes(5, 5, n_envs=2)[:-2]), normalizer(VECTOR, 0.3, 2.0)
    reference = stream.feed(NStepReplayBuffer(32, VECTOR, VECTOR, "cpu", n_envs=2, n_steps=3, gamma=0.9))
    ours = stream.buffer(compact=True, n_steps=3, gamma=0.9)
    th.testing.assert_close(seeded_sample(ours, env=env), seeded_sample(reference, env=env))


def test_float64_keeps_differences_that_float32_would_lose():
    space = spaces.Box(1e9, 1e9 + 1, (2,), np.float64)
    stream, env = Stream(space, 8, [["step"], ["silent reset"], ["time limit"]] * 4), normalizer(space, 1e9, 1.0)
    samples = seeded_sample(stream.buffer(compact=True), env=env)
    assert samples["next_observations"].unique().numel() == 16
    assert_identical(samples, seeded_sample(stream.buffer(), env=env))


@pytest.mark.parametrize("space", [SPACES[1], SPACES[-1]])
def test_float64_reaches_the_device_as_float32(space):
    samples = seeded_sample(Stream(space, 8, episodes(3, 2)).buffer(compact=True, n_steps=2, prioritized=True))
    del samples["indices"]
    dtypes = {part.dtype for value in samples.values() for part in parts(value)}
    assert dtypes - {th.int64} == {th.float32}


@pytest.mark.parametrize("given_as", [np.float32, np.float64])
def test_only_final_observations_are_stored_twice(given_as):
    stream = Stream(spaces.Box(-1, 1, (2,), given_as), 50, episodes(7, 30, n_envs=2))
    stream.space = VECTOR  # an env that declares float32 may well return float64
    buffer = stream.buffer(compact=True)
    assert len(buffer.final_observations) == 7 * 2  # the last 50 steps hold 7 episode starts
    assert not hasattr(buffer, "next_observations")


@pytest.mark.parametrize("options", [{}, {"compact": True, "n_steps": 2}])
def test_scalars_inside_a_dict_can_be_sampled(options):
    stream = Stream(spaces.Dict({"height": spaces.Box(0, 1, ()), "position": VECTOR}), 8, episodes(1, 1))
    heights = seeded_sample(stream.buffer(**options), 3)["next_observations"]["height"]
    assert heights.tolist() == 3 * stream.steps[0]["next_obs"]["height"].tolist()


@quick
@given(streams(), st.booleans(), st.booleans())
def test_a_pickled_buffer_carries_on(stream, compact, prioritized):
    options, half = {"compact": compact, "prioritized": prioritized, "n_steps": 3}, len(stream.steps) // 2
    copy = pickle.loads(pickle.dumps(stream.feed(stream.empty_buffer(**options), stop=half), pickle.HIGHEST_PROTOCOL))
    assert_identical(seeded_sample(stream.feed(copy, half)), seeded_sample(stream.buffer(**options)))


def test_reset_forgets_everything():
    stream, options = Stream(VECTOR, 8, episodes(3, 4)), {"compact": True, "prioritized": True, "n_steps": 3}
    used = stream.buffer(**options)
    used.update_priorities(np.arange(8), np.arange(8.0))
    used.reset()
    fresh = stream.empty_buffer(**options)
    assert_identical(seeded_sample(stream.feed(used, stop=5)), seeded_sample(stream.feed(fresh, stop=5)))
