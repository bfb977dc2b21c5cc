"""α has one owner, so every way to change it reaches the policy."""

import numpy as np
import pytest
import torch as th

from sb3_maxent import SAC, SQL
from tests.algorithms.small_models import tiny


def test_the_temperatures_attributes_can_be_read_and_set_before_the_model_is_built():
    model = tiny(SAC, _init_setup_model=False, ent_coef="auto_0.5")
    assert model.ent_coef_optimizer is None
    model.log_ent_coef = None
    model._setup_model()
    assert model.log_ent_coef.exp().item() == pytest.approx(0.5)


def test_a_boltzmann_actor_follows_every_change_of_the_temperature():
    model, obs = tiny(SQL, "CartPole-v1"), np.ones(4, np.float32)
    gap = np.diff(model.q_values(obs, [0, 1])) / model.reward_unit
    model.log_ent_coef.data.fill_(-1)
    assert np.diff(model.log_prob(obs, [0, 1])) == pytest.approx(gap * np.e, rel=1e-3)
    borrower = tiny(SQL, "CartPole-v1")
    borrower.set_parameters(model.get_parameters())
    assert borrower.log_ent_coef.item() == pytest.approx(-1)
    model.ent_coef_optimizer, model.ent_coef_tensor = None, th.tensor(0.1)
    assert np.diff(model.log_prob(obs, [0, 1])) == pytest.approx(gap / 0.1, rel=1e-3)


def test_discrete_sql_acts_at_its_learned_temperature_after_loading(tmp_path):
    model = SQL("MlpPolicy", "CartPole-v1", 0.1, 200, policy_kwargs={"net_arch": [8]}, seed=0, device="cpu").learn(110)
    model.save(tmp_path / "model.zip")
    obs = np.ones(4)
    assert SQL.load(tmp_path / "model.zip", device="cpu").log_prob(obs, 0) == model.log_prob(obs, 0)


def test_a_fixed_temperature_can_change_at_load(tmp_path):
    tiny(SQL, "CartPole-v1", ent_coef=0.5).save(tmp_path / "model")
    model, obs = SQL.load(tmp_path / "model", ent_coef=0.1), np.ones(4, np.float32)
    assert np.diff(model.log_prob(obs, [0, 1])) == pytest.approx(np.diff(model.q_values(obs, [0, 1])) / 0.1, rel=1e-4)


def test_borrowed_parameters_leave_a_fixed_temperature_in_force():
    source, model = (tiny(SQL, "CartPole-v1", ent_coef=ent_coef) for ent_coef in (1.0, 0.01))
    with pytest.warns(UserWarning, match="learned at ent_coef=1, but this model keeps its own 0.01"):
        model.set_parameters(source.get_parameters())
    obs, actions = np.zeros(4, np.float32), [0, 1]
    assert np.diff(model.log_prob(obs, actions)) == pytest.approx(np.diff(model.q_values(obs, actions)) / 0.01, rel=1e-3)
