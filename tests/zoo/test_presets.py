"""``from_preset`` builds what the Zoo builds."""

import argparse
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium import spaces
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import SQL, from_preset
from tests.saving.runs import weights
from tests.tasks import CAMERA_TASK, SpacesEnv, box

TINY = dict(buffer_size=100, learning_starts=8, batch_size=4)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "task"),
    [("sql", "Hopper-v5"), ("sac_maxent", "Hopper-v5"), ("soft_rainbow", "CartPole-v1"), ("drq", CAMERA_TASK)],
)
def test_it_trains_exactly_as_the_zoos_model(name, task, capsys):
    overrides = TINY | (dict(policy_kwargs=dict(net_arch=[8], share_features_extractor=True)) if name == "drq" else {})
    ours = from_preset(name, task, seed=3, **overrides).learn(24)
    assert not capsys.readouterr().out
    assert not any(Path().iterdir())
    manager = ExperimentManager(argparse.Namespace(), name, task, "logs", hyperparams=overrides, seed=3, eval_freq=-1)
    assert ours._n_updates > 0
    assert weights(ours) == weights(manager.setup_experiment()[0].learn(24))


def test_policy_kwargs_add_to_the_entrys():
    model = from_preset("flashsac", "Pendulum-v1", policy_kwargs=dict(net_arch=[4]), gamma=0.5, **TINY)
    assert (model.policy.net_arch, model.policy_kwargs["residual"], model.gamma) == ([4], True, 0.5)


@pytest.mark.parametrize(("n_envs", "train_freq", "gradient_steps"), [(1, 4, 1), (8, 1, 2), (16, 1, 4)])
def test_envs_that_exist_keep_the_entrys_updates_per_transition(n_envs, train_freq, gradient_steps):
    env = gym.make("Hopper-v5") if n_envs == 1 else make_vec_env("Hopper-v5", n_envs)
    model = from_preset("sac_gmm", env, **TINY)
    assert (model.n_envs, model.train_freq.frequency, model.gradient_steps) == (n_envs, train_freq, gradient_steps)
    assert model.n_steps == 3
    given = env if n_envs == 1 else env.envs[0]
    assert model.get_env().get_attr("unwrapped", 0) == [given.unwrapped]


def test_an_env_that_is_normalized_is_not_normalized_again():
    env = VecNormalize(make_vec_env("Hopper-v5"))
    assert from_preset("sac_maxent", env, **TINY).get_env() is env


def own_env(width=2):
    return SpacesEnv(spaces.Dict(joints=box(width), gear=spaces.Discrete(3)), box(1))


def test_an_env_without_an_id_gets_the_fitted_default():
    names = set(gym.registry)
    made = from_preset("sql", own_env, n_envs=2, env_kwargs=dict(width=5), **TINY).learn(12)
    assert (type(made), made.n_envs, made.observation_space["joints"].shape) == (SQL, 2, (5,))
    given = from_preset("sql", own_env(), env_wrapper="gymnasium.wrappers.FlattenObservation", **TINY)
    assert given.observation_space.shape == (5,)
    assert set(gym.registry) == names


@pytest.mark.parametrize(
    ("name", "env", "overrides", "message"),
    [
        ("sqll", lambda: "Pendulum-v1", {}, "Did you mean .sql."),
        ("sql", lambda: 3, {}, "env must be a Gymnasium id"),
        ("sql", lambda: "Pendulum-v1", dict(gama=0.9), "Did you mean"),
        ("sql", lambda: "Pendulum-v1", dict(n_timesteps=5), "Pass it to learn"),
        ("sql", own_env, dict(n_envs=2), "n_envs cannot apply"),
        ("sql", own_env, dict(env_kwargs=dict(width=1)), "env_kwargs cannot apply"),
        ("sql", lambda: make_vec_env(own_env), dict(env_wrapper="gymnasium.wrappers.ClipAction"), "env_wrapper cannot"),
    ],
)
def test_refusals(name, env, overrides, message):
    with pytest.raises(ValueError, match=message):
        from_preset(name, env(), **overrides)
