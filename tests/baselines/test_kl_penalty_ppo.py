"""The KL penalty's terms and both solvers, against closed forms."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common import distributions
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_maxent import KLPenaltyPPO, NonFiniteError
from sb3_maxent.baselines import kl_penalty_ppo
from sb3_maxent.baselines.kl_penalty_ppo import adapted_kl_coef, kl_divergence, kl_penalty, minimize_by_lbfgs
from tests.tasks import Bandit, box

OBS = th.ones(1, 1)
ARMS = th.tensor([0.0, 1.0, 3.0])
SOLVERS = {"lbfgs": dict(solver="lbfgs"), "sgd": dict(batch_size=128, n_epochs=120, learning_rate=0.02)}


def bandit_model(reward=lambda arm: ARMS[arm], action_space=None, **kwargs):
    env = DummyVecEnv([lambda: Bandit(reward, action_space or spaces.Discrete(3))] * 32)
    return KLPenaltyPPO("MlpPolicy", env, **dict(n_steps=4, policy_kwargs=dict(net_arch=[]), seed=0, device="cpu") | kwargs)


def probabilities(model):
    return model.policy.get_distribution(OBS).distribution.probs[0].detach().numpy()


def test_the_kl_runs_from_old_to_new_and_sums_over_axes():
    gaussians = [distributions.DiagGaussianDistribution(2) for _ in range(2)]
    old = gaussians[0].proba_distribution(th.zeros(1, 2), th.zeros(2))
    new = gaussians[1].proba_distribution(th.ones(1, 2), th.full((2,), math.log(2)))
    assert kl_divergence(old, new).tolist() == pytest.approx([2 * (math.log(2) + (1 + 1) / 8 - 0.5)])

    coin_kl = 0.5 * math.log(0.5 / 0.1) + 0.5 * math.log(0.5 / 0.9)
    for make, logits, n_coins in [
        (lambda: distributions.CategoricalDistribution(2), [0, math.log(9)], 1),
        (lambda: distributions.MultiCategoricalDistribution([2, 2]), [0, math.log(9)] * 2, 2),
        (lambda: distributions.BernoulliDistribution(3), [math.log(9)] * 3, 3),
    ]:
        old, new = make().proba_distribution(th.zeros(1, len(logits))), make().proba_distribution(th.tensor([logits]))
        assert kl_divergence(old, new).tolist() == pytest.approx([n_coins * coin_kl])


@pytest.mark.parametrize("kind", [distributions.CategoricalDistribution, distributions.BernoulliDistribution])
def test_the_kl_of_nearly_certain_policies_is_nearly_zero(kind):
    old, new = (kind(2).proba_distribution(th.tensor([[0.0, logit]])) for logit in (15.0, 200.0))
    assert kl_divergence(old, new).item() == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(("kl", "penalty"), [(0.01, 0.03), (0.02, 0.06), (0.05, 0.15 + 1000 * 0.03**2)])
def test_the_penalty_has_a_wall_at_twice_the_target(kl, penalty):
    assert kl_penalty(th.tensor(kl), 3, 0.01).item() == pytest.approx(penalty)


@pytest.mark.parametrize(
    ("before", "kl", "after"), [(3, 0.069, 2), (3, 0.071, 3), (3, 0.129, 3), (3, 0.131, 4.5), (1e-4, 0, 1e-4), (1e4, 9, 1e4)]
)
def test_the_coefficient_adapts(before, kl, after):
    assert adapted_kl_coef(before, kl, 0.1) == after


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_update_reaches_the_optimum_of_the_penalized_objective(solver):
    model = bandit_model(initial_kl_coef=2, target_kl=1, **SOLVERS[solver])
    old = probabilities(model)
    model.learn(128)

    # Maximizing Σ c·π + β·Σ old·log π over the simplex gives π = β·old / (λ - c), with λ such that it sums to one.
    arms = model.rollout_buffer.actions.flatten().astype(int)
    rewards = ARMS.numpy()[arms]
    gains = np.bincount(arms, (rewards - rewards.mean()) / rewards.std()) / len(arms) / old
    candidates = 2 * old / (gains.max() + np.linspace(0.01, 2, 20_000)[:, None] - gains)
    optimum = candidates[abs(candidates.sum(1) - 1).argmin()]
    np.testing.assert_allclose(probabilities(model), optimum, atol=2e-3)
    assert model.logger.name_to_value["train/kl"] == pytest.approx((old * np.log(old / optimum)).sum(), abs=2e-3)
    assert model.kl_coef == 2 / 1.5


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_value_network_moves_its_share_of_the_way(solver):
    model = bandit_model(vf_step_size=0.25, **SOLVERS[solver])
    before = model.policy.predict_values(OBS).item()
    model.learn(128)
    # The value is w + b, so the decay costs it 1e-3 / 2 times its square.
    expected = (0.75 * before + 0.25 * model.rollout_buffer.rewards.mean()) / (1 + 5e-4)
    assert model.policy.predict_values(OBS).item() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("initial_kl_coef", [0.5, 30])
def test_the_kl_settles_near_its_target_from_either_side(initial_kl_coef):
    model = bandit_model(th.sum, box(2, 1e3), solver="lbfgs", initial_kl_coef=initial_kl_coef, lbfgs_iterations=8)
    kls = [model.learn(128, reset_num_timesteps=False).logger.name_to_value["train/kl"] for _ in range(14)]
    assert not 0.005 < kls[0] < 0.02
    assert 0.007 < np.mean(kls[-5:]) < 0.013


def test_lbfgs_backs_away_from_a_step_into_nan():
    position = th.nn.Parameter(th.tensor(0.1))  # the first step has length 1, and the loss is NaN beyond 0.5
    minimize_by_lbfgs(lambda: -10 * position - (0.5 - position).log(), [position], 25)
    assert position.item() == pytest.approx(0.4, abs=1e-3)


class Scaled(FlattenExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.scale = th.nn.Parameter(th.ones(1))

    def forward(self, observations):
        return self.scale * observations


@pytest.mark.parametrize("solver", SOLVERS)
def test_fitting_values_leaves_shared_features_alone(solver):
    policies = []
    for vf_step_size in (0, 1):
        policy_kwargs = dict(net_arch=[4], features_extractor_class=Scaled)
        policies.append(bandit_model(solver=solver, vf_step_size=vf_step_size, policy_kwargs=policy_kwargs).learn(128).policy)
    assert policies[0].features_extractor.scale == policies[1].features_extractor.scale != 1
    assert policies[0].predict_values(OBS) != policies[1].predict_values(OBS)


@pytest.mark.parametrize("action_space", [spaces.Discrete(3), box(1)])
def test_a_diverging_update_is_undone(action_space):
    model = bandit_model(th.sum, action_space).learn(128)
    before = deepcopy(model.get_parameters())
    model.lr_schedule = lambda _: 1e37
    with pytest.raises(NonFiniteError, match=r"undone.*learning_rate"):
        model.learn(128)
    th.testing.assert_close(model.policy.state_dict(), before["policy"], rtol=0, atol=0)
    th.testing.assert_close(model.policy.optimizer.state_dict()["state"], before["policy.optimizer"]["state"], rtol=0, atol=0)


def test_lbfgs_reports_a_loss_that_is_nan_everywhere(monkeypatch):
    monkeypatch.setattr(kl_penalty_ppo, "VALUE_WEIGHT_DECAY", math.nan)
    with pytest.raises(NonFiniteError, match="value_loss"):
        bandit_model(solver="lbfgs").learn(128)
