"""A level that chooses among a DIAYN's skills."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy.special import logsumexp, softmax
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import DIAYN, HierarchicalSAC
from sb3_maxent.algorithms.diayn import using_skill
from sb3_maxent.networks.actors import BoltzmannActor, ParticleActor
from tests.algorithms.test_hierarchy import MAZE, OPEN, Counter, shaken, stacked
from tests.oracles.fitting import learn
from tests.saving.runs import tiny_model
from tests.tasks import SpacesEnv, box


def skills(env=OPEN, **kwargs):
    return shaken(tiny_model(env, DIAYN, n_skills=3, **kwargs))


def actions_of_each_skill(lower, obs):
    actions = []
    for skill in range(lower.n_skills):
        with using_skill(lower, skill):
            actions.append(lower.predict(obs, deterministic=True)[0])
    return np.array(actions)


def skills_behind(lower, env):
    """The skill that took each of the env's actions."""
    steps = np.arange(len(env.actions), dtype=np.float32)[:, None] % env.length
    distances = np.abs(actions_of_each_skill(lower, steps) - env.actions).max(-1)
    assert distances.min(0).max() < 1e-5
    return distances.argmin(0)


@pytest.mark.parametrize(
    ("actions", "settings"),
    [
        (box(2, 3.0), {}),
        (box(2), dict(policy="GMMPolicy")),
        (box(2), dict(policy_kwargs=dict(net_arch=[8], actor_class=ParticleActor))),
        (spaces.Discrete(9, start=2), dict(policy_kwargs=dict(net_arch=[8], actor_class=BoltzmannActor))),
    ],
)
def test_a_saved_hierarchy_takes_the_deterministic_action_of_the_chosen_skill(actions, settings, tmp_path):
    lower = skills(VecNormalize(make_vec_env(lambda: SpacesEnv(box(2, 5.0), actions))), **settings).learn(30)
    lower.save(tmp_path / "skills")
    shaken(stacked(tmp_path / "skills", SpacesEnv(box(4, 5.0), actions), latent_hold=2).learn(30)).save(tmp_path / "all")
    (tmp_path / "skills.zip").unlink()
    model, obs = HierarchicalSAC.load(tmp_path / "all"), np.random.default_rng(0).uniform(-5, 5, (40, 4)).astype(np.float32)
    taken, (held, _) = model.predict(obs)
    chosen = held[:, 0].argmax(1)
    assert set(chosen) == {0, 1, 2}
    expected = actions_of_each_skill(lower, lower.env.normalize_obs(obs[:, :2]))[chosen, range(40)]
    np.testing.assert_allclose(taken, expected, atol=1e-5)


def test_training_and_predict_keep_a_skill_for_its_hold():
    lower, env = skills(Counter(4)), Counter(4)
    model = stacked(lower, env, latent_hold=3).learn(24)
    stored = model.replay_buffer.actions[:12].ravel()
    assert len(set(stored)) > 1
    assert skills_behind(lower, env).tolist() == np.repeat(stored, [3, 1] * 6).tolist()
    evaluate_policy(model, env := Counter(4), 20, deterministic=False, warn=False)
    episodes = skills_behind(lower, env).reshape(20, 4)
    assert (episodes[:, :3] == episodes[:, :1]).all() and (episodes[:, 3] != episodes[:, 0]).any()


def test_a_new_level_draws_the_skills_uniformly():
    lower, obs = skills(), np.array([3, -2, 5, 1], np.float32)
    samples = stacked(lower).sample_actions(obs, 6000)
    shares = np.isclose(samples[:, None], actions_of_each_skill(lower, obs[:2]), atol=1e-5).all(-1).mean(0)
    np.testing.assert_allclose(shares, 1 / 3, atol=0.02)


class Lever(Counter):
    """Has one state, never ends, and pays four times the action's first entry."""

    def step(self, action):
        return np.zeros(1, np.float32), 4 * float(action[0]), False, False, {}


@pytest.mark.parametrize("seed", range(2))
def test_the_policy_and_the_value_are_those_under_a_uniform_prior(seed):
    """With R a hold's reward, π = softmax(R / α) and V = α log mean exp(R / α) / (1 - γ)."""
    lower, obs = skills(Lever(0), seed=seed), np.zeros(1, np.float32)
    returns = 2 * 4 * actions_of_each_skill(lower, obs)[:, 0]
    model = learn(HierarchicalSAC, Lever(0), 600, lower_level=lower, latent_hold=2, gamma=0.5, ent_coef=0.5, seed=seed)
    probabilities = model.actor.choices(th.zeros(1, 1)).probs.detach()[0]
    np.testing.assert_allclose(probabilities, softmax(returns / 0.5), atol=0.02)
    assert model.soft_value(obs) == pytest.approx(0.5 * logsumexp(returns / 0.5, b=1 / 3) / (1 - 0.5), abs=0.05)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: stacked(skills(), policy="LatentSpacePolicy"), "chooses among skills. Use MlpPolicy"),
        (lambda: stacked(stacked(skills())), "no latent for a further level"),
        (lambda: stacked(skills(MAZE), OPEN), "not a part of"),
        (lambda: stacked(skills()).q_values(np.zeros(4), np.zeros(2)), "which an action does not tell"),
    ],
)
def test_refusals(use, message):
    with pytest.raises(ValueError, match=message):
        use()
