"""Asking a model about its values and its policy."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import SAC, SQL
from tests.algorithms.small_models import both, tiny
from tests.masked_task import MaskedEnv
from tests.tasks import SpacesEnv, box


@both
def test_evaluating_and_inspecting_leave_a_seeded_run_unchanged(algorithm):
    def inspect_model(local_variables, _):
        local_variables["self"].sample_actions(np.zeros(3, np.float32), 3)
        local_variables["self"].modes(np.zeros(3, np.float32), 3)
        return True

    evaluation = EvalCallback(make_vec_env("Pendulum-v1"), eval_freq=12, n_eval_episodes=1, deterministic=False, verbose=0)
    runs = [
        tiny(algorithm).learn(20, callback).policy.parameters_to_vector() for callback in (None, evaluation, inspect_model)
    ]
    assert (runs[0] == runs[1]).all() and (runs[0] == runs[2]).all()


def test_inspection_undoes_normalization_also_after_loading(tmp_path):
    env = VecNormalize(make_vec_env("Pendulum-v1"))
    model = tiny(SAC, env, reward_scale=3.0).learn(30)
    obs, actions = np.float32([[0.6, 0.8, 2.0]]), np.float32([[1.0]])
    critic_units = th.cat(model.critic(th.as_tensor(env.normalize_obs(obs)), th.as_tensor(actions / 2))).min().item()
    model.save(tmp_path / "model")
    SAC.load(tmp_path / "model").save(tmp_path / "again")
    for inspected in (model, SAC.load(tmp_path / "again", device="cpu")):
        assert inspected.q_values(obs, actions) == pytest.approx(critic_units * env.ret_rms.var**0.5 / 3, rel=1e-5)
    grid = np.linspace(-2, 2, 4001)[:, None]
    assert np.exp(model.log_prob(obs[0], grid)).mean() * 4 == pytest.approx(1, abs=0.01)


def test_actions_beyond_the_bounds_have_no_density():
    log_prob = tiny(SAC).log_prob(np.zeros(3, np.float32), [[-2.5], [-2.0], [0.0], [2.0], [100.0]])
    assert np.isfinite(log_prob).tolist() == [False, True, True, True, False]


def test_discrete_modes_are_the_allowed_actions_with_their_probabilities_and_values():
    model = tiny(SQL, SpacesEnv(box(2), spaces.Discrete(4, start=3)), ent_coef=0.5, reward_scale=3.0)
    batch = np.float32([[0.5, -1], [1, 0.25]])
    for obs, modes in zip(batch, model.modes(batch, 4000), strict=True):
        actions, shares, values = map(np.array, zip(*modes, strict=True))
        assert sorted(actions) == [3, 4, 5, 6] and (np.diff(shares) <= 0).all()
        assert shares == pytest.approx(np.exp(model.log_prob(obs, actions)), abs=0.03)
        assert values == pytest.approx(model.q_values(obs, actions), abs=1e-5)


def test_hybrid_modes_are_the_envs_actions_and_obey_masks():
    env = MaskedEnv(box(2), spaces.Dict(gear=spaces.Discrete(3), force=box(1, 5)))
    model = tiny(SQL, env, ent_coef=10.0, discrete_ent_coef=10.0)
    obs, masks = np.zeros(2, np.float32), np.array([True, False, True])
    modes = model.modes(obs, action_masks=masks)
    assert sorted(mode.action["gear"] for mode in modes) == [0, 2]
    for action, _, value in modes:
        assert env.action_space.contains(action)
        assert value == pytest.approx(model.q_values(obs, action, action_masks=masks), abs=1e-5)


@pytest.mark.parametrize("n_samples", [0, 4097])
def test_modes_refuses_a_number_of_draws_beyond_its_limits(n_samples):
    with pytest.raises(ValueError, match="n_samples"):
        tiny(SQL).modes(np.zeros(3, np.float32), n_samples)


def test_no_observations_have_no_modes_and_a_diverged_critic_is_named():
    model = tiny(SAC)
    assert model.modes(np.zeros((0, 3), np.float32)) == []
    th.nn.init.constant_(next(model.critic.parameters()), th.nan)
    with pytest.raises(ValueError, match="not finite"):
        model.modes(np.zeros(3, np.float32))
