"""The algorithms as members of SB3's family: its arguments, zips, wrappers, buffers and callbacks."""

import inspect

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import SAC
from tests.algorithms.small_models import IMAGES, both, tiny
from tests.tasks import SpacesEnv, box


def test_sac_has_sb3s_arguments_defaults_attributes_and_log_keys():
    theirs, ours = (list(inspect.signature(algorithm).parameters.values()) for algorithm in (sb3.SAC, SAC))
    assert [(item.name, item.default) for item in theirs] == [(item.name, item.default) for item in ours[: len(theirs)]]
    theirs, ours = tiny(sb3.SAC).learn(12), tiny(SAC).learn(12)
    assert all(hasattr(ours, name) for name in vars(theirs))
    assert theirs.logger.name_to_value.keys() <= ours.logger.name_to_value.keys()


def test_one_update_equals_sb3s():
    """With noise that is always 0.5, the same batch and plain gradient descent, the two take the same step."""
    kwargs = {"policy_kwargs": {"optimizer_class": th.optim.SGD}, "learning_rate": 0.01, "ent_coef": "auto_0.3", "tau": 0.3}
    theirs, ours = tiny(sb3.SAC, **kwargs).learn(10), tiny(SAC, **kwargs).learn(10)
    ours.policy.load_state_dict(theirs.policy.state_dict())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(th.distributions.Normal, "rsample", lambda self: self.loc + 0.5 * self.scale)
        ours.actor.noise = lambda features, n: th.full((len(features), n, 1), 0.5)
        for model in (theirs, ours):
            np.random.seed(0)
            model.train(gradient_steps=2, batch_size=8)
    th.testing.assert_close(ours.policy.state_dict(), theirs.policy.state_dict())
    th.testing.assert_close(ours.log_ent_coef, theirs.log_ent_coef)
    for key, value in theirs.logger.name_to_value.items():
        assert ours.logger.name_to_value[key] == pytest.approx(value, rel=1e-4), key


@pytest.mark.filterwarnings("ignore:The saved .* held other weights")
@pytest.mark.parametrize(
    ("make_env", "kwargs"),
    [
        (lambda: gym.make("Pendulum-v1"), {}),
        (lambda: gym.make("Pendulum-v1"), {"use_sde": True, "ent_coef": 0.2, "n_steps": 3, "policy_kwargs": {"n_critics": 3}}),
        (lambda: SpacesEnv(IMAGES, box(2, 3.0)), {"policy": "CnnPolicy", "policy_kwargs": {"share_features_extractor": True}}),
        (
            lambda: BitFlippingEnv(3, continuous=True, max_steps=3),
            {"policy": "MultiInputPolicy", "replay_buffer_class": sb3.HerReplayBuffer},
        ),
    ],
    ids=["default", "sde", "shared-cnn", "her"],
)
def test_opens_a_zip_saved_by_sb3(make_env, kwargs, tmp_path):
    theirs = tiny(sb3.SAC, make_env(), **kwargs).learn(15)
    theirs.save(tmp_path / "sb3")
    obs, _ = make_env().reset(seed=0)
    without_env = SAC.load(tmp_path / "sb3", device="cpu")
    assert without_env.replay_buffer is None
    assert without_env.predict(obs, deterministic=True)[0] == pytest.approx(
        theirs.predict(obs, deterministic=True)[0], abs=1e-6
    )
    ours = SAC.load(tmp_path / "sb3", make_env(), device="cpu").learn(15)
    assert ours._n_updates == 10


@both
def test_everything_at_once(algorithm, tmp_path):
    env, eval_env = (VecNormalize(make_vec_env("Pendulum-v1", n_envs)) for n_envs in (2, 1))
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))
    kwargs = {"learning_rate": lambda progress: 1e-3 * progress, "gradient_steps": -1, "tensorboard_log": str(tmp_path)}
    model = tiny(algorithm, env, action_noise=noise, n_steps=3, train_freq=2, **kwargs)
    evaluation = EvalCallback(eval_env, eval_freq=15, n_eval_episodes=1, best_model_save_path=str(tmp_path))
    model.learn(40, [evaluation, CheckpointCallback(10, str(tmp_path))], progress_bar=True)
    assert model._n_updates == 32
    assert all(optimizer.param_groups[0]["lr"] == 0 for optimizer in model._optimizers())
    assert len(list(tmp_path.glob("*.zip"))) == 3
    assert list(tmp_path.glob(f"{algorithm.__name__}_1/events.*"))


@both
@pytest.mark.parametrize("continuous", [True, False])
def test_her_waits_for_its_first_episode(algorithm, continuous, tmp_path):
    env = BitFlippingEnv(12, continuous=continuous, max_steps=6)
    model = tiny(algorithm, env, "MultiInputPolicy", replay_buffer_class=sb3.HerReplayBuffer, learning_starts=0).learn(10)
    assert model._n_updates == 5
    model.save(tmp_path / "her")
    assert env.action_space.contains(algorithm.load(tmp_path / "her").predict(env.reset()[0])[0])
