"""The forms of earlier files that no fixture holds."""

import pickle

import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent.buffers import HindsightReplayBuffer
from sb3_maxent.saving.env_state import capture_env, restore_env
from sb3_maxent.saving.migrations import migrate
from sb3_maxent.saving.plain_data import fingerprint, from_bytes, to_bytes
from tests.saving.scenarios import bit_flipping
from tests.tasks import box


def test_a_simulation_whose_gravity_was_saved_apart_goes_on_under_that_gravity_alone():
    original, twin = (make_vec_env("Hopper-v5", seed=0) for _ in range(2))
    original.reset()
    state = from_bytes(to_bytes(capture_env(original)))
    [env] = state["episodes"]["envs"]
    physics = env["layers"][-1]["physics"]
    physics["gravity"] = physics["model"].pop("opt.gravity")
    del physics["version"], physics["assets"], env["shared"], env["random"], env["layers"][-1]["initial"]
    before = fingerprint(state)
    assert restore_env(twin, state) is None
    assert fingerprint(state) == before
    assert twin.envs[0].unwrapped.data.qpos.tolist() == original.envs[0].unwrapped.data.qpos.tolist()

    physics["gravity"][2] = -3
    assert "opt.gravity is not what the run's env was given" in restore_env(twin, state)


def test_a_hindsight_buffer_without_a_motion_share_samples_as_sb3s_does():
    env = make_vec_env(bit_flipping)
    buffer = HindsightReplayBuffer(9, env.observation_space, env.action_space, env, motion_share=0.5)
    assert pickle.loads(pickle.dumps(buffer)).motion_share == 0.5
    del buffer.motion_share
    assert pickle.loads(pickle.dumps(buffer)).motion_share == 0


@pytest.mark.parametrize(
    ("stored", "is_the_envs"), [(box(2), True), (spaces.MultiDiscrete([2, 3]), False), (spaces.Box(0, 1, (2,), float), False)]
)
def test_a_buffer_without_its_envs_action_space_gets_none_that_may_be_flattened(stored, is_the_envs):
    assert migrate("replay_buffer", {"action_space": stored})["env_action_space"] is (stored if is_the_envs else None)
    assert migrate("replay_buffer", {"action_space": stored, "env_action_space": box(1)})["env_action_space"] == box(1)
