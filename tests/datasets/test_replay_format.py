import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent import DIAYN, SAC
from sb3_maxent.datasets import open_dataset, save_dataset
from sb3_maxent.datasets.recorder import Recorder
from sb3_maxent.observations import map_parts
from tests.buffers import streams
from tests.datasets.examples import HYBRID, IMAGE, TORQUE, VECTOR, assert_same, convert
from tests.masked_task import MaskedEnv

SMALL = dict(buffer_size=50, learning_starts=100, seed=0)
KINDS = [{}, {"compact": True}, {"n_steps": 3}, {"prioritized": True}]


def as_arrays(stream, n_rows):
    """The stream's last steps, one env's after another's."""
    kept = stream.steps[-n_rows:]

    def joined(values):
        return map_parts(lambda *rows: np.concatenate(np.stack(rows, axis=1)), *values)

    names = dict(observations="obs", actions="action", rewards="reward", next_observations="next_obs")
    data = {key: joined([step[name] for step in kept]) for key, name in names.items()}
    events = np.array(stream.events[-n_rows:]).T
    truncations = events == "time limit"
    truncations[:, -1] = True
    return data | {"terminations": (events == "terminate").ravel(), "truncations": truncations.ravel()}


@streams.quick
@given(streams.streams(), st.sampled_from(KINDS))
def test_a_buffer_gives_each_envs_steps_in_order(stream, options):
    env_spaces = stream.space, streams.VECTOR
    assert_same(convert(stream.buffer(**options), *env_spaces), convert(as_arrays(stream, stream.n_rows), *env_spaces))


def test_sb3s_full_compact_buffer_loses_its_overwritten_row():
    stream, box = streams.Stream(streams.VECTOR, 4, [["step", "step"]] * 6), streams.VECTOR
    buffer = ReplayBuffer(8, box, box, n_envs=2, optimize_memory_usage=True, handle_timeout_termination=False)
    assert_same(convert(stream.feed(buffer), box, box), convert(as_arrays(stream, 3), box, box))


@pytest.mark.parametrize(
    ("algorithm", "policy", "env_spaces", "masking"),
    [
        (sb3.SAC, "MlpPolicy", (VECTOR, TORQUE), False),
        (sb3.DQN, "CnnPolicy", (IMAGE, spaces.Discrete(3)), False),
        (SAC, "MlpPolicy", (VECTOR, HYBRID), True),
        (SAC, "MultiInputPolicy", (spaces.Dict(observation=VECTOR), spaces.Discrete(3)), True),
    ],
)
def test_a_models_buffer_is_what_its_env_saw(algorithm, policy, env_spaces, masking, tmp_path):
    env = Recorder(MaskedEnv(*env_spaces, masked=masking))
    model = algorithm(policy, env, **SMALL, **({"action_masking": True} if masking else {})).learn(20)
    model.save_replay_buffer(tmp_path / "buffer")
    assert open_dataset(tmp_path / "buffer").location == str(tmp_path / "buffer.pkl")
    for needs_masks in {False, masking}:
        result = convert(tmp_path / "buffer", *env_spaces, needs_masks)
        expected = convert(env.dataset(), *env_spaces, needs_masks)
        np.testing.assert_allclose(result.actions, expected.actions, atol=1e-6)
        assert_same(result._replace(actions=expected.actions), expected)


def test_further_training_does_not_change_an_opened_buffer():
    model = sb3.SAC(
        "MultiInputPolicy", "MaxEnt/MazeA-v0", replay_buffer_class=sb3.HerReplayBuffer, **SMALL | {"buffer_size": 60}
    )
    data = open_dataset(model.learn(55).replay_buffer)
    assert (data.observation_space, data.action_space, data.location) == (model.observation_space, model.action_space, None)
    before = convert(data, model.observation_space, model.action_space).observations["observation"].copy()
    model.learn(20)
    np.testing.assert_array_equal(data.arrays["observations"]["observation"], before)


def test_spaces_that_a_model_may_have_changed_are_not_taken_for_the_envs():
    data = open_dataset(SAC("MlpPolicy", MaskedEnv(VECTOR, HYBRID), action_masking=True, **SMALL).learn(3).replay_buffer)
    assert data.observation_space is None and data.action_space == HYBRID


def test_unfit_buffers_are_refused(tmp_path):
    env = MaskedEnv(VECTOR, TORQUE, masked=False)
    with pytest.raises(ValueError, match=r"action_meaning 'actions of \d+ skills'"):
        open_dataset(DIAYN("MlpPolicy", env, **SMALL).replay_buffer)
    model = SAC("MlpPolicy", env, **SMALL)
    with pytest.raises(ValueError, match="is empty"):
        open_dataset(model.replay_buffer)
    buffer = model.learn(5).replay_buffer
    with pytest.raises(ValueError, match="'action_space' is Box"):
        convert(buffer, VECTOR, spaces.Box(-1, 1, (1,)))
    with pytest.raises(ValueError, match="not in the env's units"):
        save_dataset(buffer, tmp_path / "data.npz")
    buffer.actions[3] = 1.5
    with pytest.raises(ValueError, match=r"'actions' holds 1\.5 in row 3"):
        convert(buffer)
    (tmp_path / "cut.pkl").write_bytes(b"\x80\x05")
    with pytest.raises(ValueError, match="cannot be read as a pickled replay buffer"):
        open_dataset(tmp_path / "cut.pkl")
