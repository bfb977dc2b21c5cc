import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import SAC, SQL
from sb3_maxent.buffers import checks
from tests.buffers.streams import assert_identical, seeded_sample

TINY = {
    "policy_kwargs": {"net_arch": [8]},
    "buffer_size": 30,
    "batch_size": 8,
    "learning_starts": 10,
    "seed": 0,
    "device": "cpu",
}
EVERYTHING = {"optimize_memory_usage": True, "prioritized_replay": True, "n_steps": 3}


def short_pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=5)


def dict_pendulum():
    space = spaces.Dict({"angle": spaces.Box(-1, 1, (2,), np.float64), "speed": spaces.Box(-8, 8, (1,))})
    return TransformObservation(short_pendulum(), lambda obs: {"angle": obs[:2].astype(np.float64), "speed": obs[2:]}, space)


@pytest.mark.filterwarnings("error:The last trajectory")
@pytest.mark.parametrize(("policy", "make_env"), [("MlpPolicy", short_pendulum), ("MultiInputPolicy", dict_pendulum)])
def test_compact_storage_does_not_change_a_run(policy, make_env):
    def weights(compact):
        model = SAC(policy, VecNormalize(make_vec_env(make_env, n_envs=2)), optimize_memory_usage=compact, **TINY)
        return model.learn(24).learn(24).policy.state_dict()  # the second call resets the envs in mid-episode

    th.testing.assert_close(weights(True), weights(False), rtol=0, atol=0)


@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_all_options_train_together_and_survive_saving(algorithm, tmp_path):
    model = algorithm("MultiInputPolicy", make_vec_env(dict_pendulum, n_envs=2), **EVERYTHING, **TINY).learn(40)
    buffer = model.replay_buffer
    assert len(np.unique(buffer.priorities[np.arange(30)])) > 10
    assert buffer.beta == 1
    expected = seeded_sample(buffer)
    assert expected["discounts"].min().item() == pytest.approx(model.gamma**3)

    model.save_replay_buffer(tmp_path / "replay.pkl")
    model.save_checkpoint(tmp_path / "checkpoints")
    model.load_replay_buffer(tmp_path / "replay.pkl")
    resumed = algorithm.load_checkpoint(tmp_path / "checkpoints", env=make_vec_env(dict_pendulum, n_envs=2))
    assert_identical(seeded_sample(model.replay_buffer), expected)
    assert_identical(seeded_sample(resumed.replay_buffer), expected)


def test_importance_weights_reach_the_critics_loss():
    def critic_weights(initial_beta):
        model = SAC("MlpPolicy", short_pendulum(), **EVERYTHING, replay_buffer_kwargs={"initial_beta": initial_beta}, **TINY)
        return th.nn.utils.parameters_to_vector(model.learn(20).critic.parameters())

    assert not th.equal(critic_weights(0.0), critic_weights(1.0))


def test_an_sb3_zip_keeps_its_n_step_returns(tmp_path):
    stable_baselines3.SAC("MlpPolicy", short_pendulum(), n_steps=3, gamma=0.9, **TINY).save(tmp_path / "sb3.zip")
    model = SAC.load(tmp_path / "sb3.zip", env=short_pendulum()).learn(15)
    assert seeded_sample(model.replay_buffer)["discounts"].min().item() == pytest.approx(0.9**3)


def test_learn_refuses_a_buffer_that_cannot_fit_before_taking_a_step(monkeypatch):
    monkeypatch.setattr(checks, "available_memory", lambda: 100)
    model = SAC("MlpPolicy", short_pendulum(), **TINY)
    with pytest.raises(ValueError, match="Lower buffer_size"):
        model.learn(20)
    assert model.num_timesteps == 0
