"""Munchausen's bonus and categorical critics of discrete actions, against their fixed points."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy.special import logsumexp, softmax

from sb3_maxent import SAC, SQL
from sb3_maxent.learning.batch import Batch
from sb3_maxent.networks.critics import Target
from tests.compiling.twins import slow_unless
from tests.oracles.fitting import learn
from tests.tasks import Bandit, SpacesEnv, TwoStates, box

TWO_ARMS = spaces.Discrete(2)
pytestmark = pytest.mark.parametrize("seed", slow_unless([0, 1, 2], quick=[0]))


def first_arm_pays(action):
    return 1 - action


def soft_q(rewards, gamma, ent_coef):
    """The exact Q of ``TwoStates``, by iteration."""
    q = np.zeros((2, 2))
    for _ in range(200):
        q = rewards + gamma * ent_coef * logsumexp(q / ent_coef, axis=1)
    return q


def table(model):
    return np.stack([model.q_values(obs, [0, 1]) for obs in TwoStates.OBSERVATIONS])


@pytest.mark.parametrize("policy_kwargs", slow_unless([{}, dict(n_atoms=51, dueling=True)], quick=[{}]), ids=str)
def test_munchausen_widens_the_gap_and_halves_the_temperature(policy_kwargs, seed):
    """Q = r + m log softmax(Q), so the policy is softmax(r / (1 - m)). Cross-entropy takes longer to empty the far atoms."""
    settings = dict(ent_coef=1.0, munchausen=0.5, munchausen_clip=-100, reward_scale=1, policy_kwargs=policy_kwargs, seed=seed)
    model = learn(SQL, Bandit(first_arm_pays, TWO_ARMS), 800 if policy_kwargs else 400, **settings)
    assert model.q_values(Bandit.OBS, [0, 1]) == pytest.approx([0.9365, -1.0635], abs=0.02)
    assert np.exp(model.log_prob(Bandit.OBS, [0, 1])) == pytest.approx([0.8808, 0.1192], abs=0.01)


def test_the_clip_bounds_the_penalty_in_the_critics_units(seed):
    """The poor arm's α log π is far below the clip of -1, and the good one's is 0. Values are told in the env's units."""
    settings = dict(ent_coef=0.1, munchausen=0.9, reward_scale=2, seed=seed)
    model = learn(SQL, Bandit(first_arm_pays, TWO_ARMS), 300, **settings)
    assert model.q_values(Bandit.OBS, [0, 1]) == pytest.approx([1, -0.9 / 2], abs=0.02)


@pytest.mark.parametrize("rainbow", slow_unless([False, True], quick=[True]))
def test_munchausen_finds_the_soft_optimum_of_a_lower_temperature(rainbow, seed):
    """V is that of the temperature (1 - m) α, and Q is that one's plus m α log π."""
    gamma, ent_coef, share, rewards = 0.5, 2.0, 0.6, TwoStates.REWARDS
    parts = dict(double_q=True, prioritized_replay=True, policy_kwargs=dict(n_atoms=51, dueling=True, n_critics=1))
    settings = dict(gamma=gamma, ent_coef=ent_coef, munchausen=share, munchausen_clip=-100, reward_scale=1, seed=seed)
    model = learn(SQL, TwoStates(TWO_ARMS), 600, **settings, **(parts if rainbow else {}))
    plain = soft_q(rewards, gamma, (1 - share) * ent_coef)
    expected = plain + share * ent_coef * np.log(softmax(plain / ((1 - share) * ent_coef), axis=1))
    assert table(model) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("algorithm", slow_unless([SQL, SAC], quick=[SQL]))
def test_categorical_critics_reach_the_soft_q_function(algorithm, seed):
    settings = dict(gamma=0.5, ent_coef=0.5, reward_scale=1, policy_kwargs=dict(n_atoms=51), seed=seed)
    model = learn(algorithm, TwoStates(TWO_ARMS), 500, **settings)
    assert table(model) == pytest.approx(soft_q(TwoStates.REWARDS, 0.5, 0.5), abs=0.05)


def test_a_gamble_puts_half_on_each_of_its_atoms(seed):
    """The first arm pays 1 and -1 in turn, and the second nothing."""
    signs = iter(np.tile([1, -1], 500))
    env = Bandit(lambda action: 0 if action else next(signs), TWO_ARMS)
    critic = learn(SQL, env, 300, ent_coef=1.0, reward_scale=1, policy_kwargs=dict(n_atoms=11, dueling=True), seed=seed).critic
    expected = np.zeros((critic.n_critics, 2, 11))
    expected[:, 0, [4, 6]], expected[:, 1, 5] = 0.5, 1
    assert critic.logits(critic.features(th.ones(1, 1))).softmax(-1).squeeze(1).detach().numpy() == pytest.approx(
        expected, abs=0.03
    )


def test_the_bonus_comes_from_the_target_critics(seed):
    model = SQL("MlpPolicy", Bandit(first_arm_pays, TWO_ARMS), ent_coef=2.0, munchausen=0.5, munchausen_clip=-9, seed=seed)
    model.critic_target.table = lambda features: th.tensor([3.0, 1.0]).expand(2, len(features), 2)
    bonuses = model.assemble_learner().bonus(Batch(th.ones(2, 1), th.eye(2)[:, None]), th.tensor(2.0))
    assert bonuses.tolist() == pytest.approx(np.log(softmax([1.5, 0.5])))


@pytest.mark.parametrize(("n_actions", "backup_entropy"), [(3, True), (3, False), (300, True)])
def test_the_target_is_the_mixture_of_the_moved_atoms(n_actions, backup_entropy, seed):
    """Each atom z of each next action moves to r + γ (z - α log π), and its mass goes to the atoms beside that."""
    gamma, ent_coef, rewards = 0.5, 0.3, th.tensor([0.4, -0.7])
    policy_kwargs = dict(net_arch=[8], n_atoms=11, n_critics=1)
    env = SpacesEnv(box(2), spaces.Discrete(n_actions))
    model = SQL("MlpPolicy", env, ent_coef=ent_coef, reward_scale=1, buffer_size=1, policy_kwargs=policy_kwargs, seed=seed)
    model.backup_entropy = backup_entropy
    obs, atoms = 3 * th.randn(2, 2), model.critic.atoms
    batch = Batch(obs, th.eye(n_actions)[:2, None], obs, rewards, th.full((2,), gamma))
    with th.no_grad():
        value = model.assemble_learner().value(batch, th.tensor(ent_coef))
        found = model.critic.target_probs(
            Target(batch.backup(value.values, 1), batch.discounts, value.outputs, value.enumerated)
        )
        probs = model.critic_target.logits(obs)[0].softmax(-1)  # (B, A, Z)
    log_policy = (probs @ atoms / ent_coef).log_softmax(1).unsqueeze(2)
    moved = rewards[:, None, None] + gamma * (atoms - backup_entropy * ent_coef * log_policy)
    nearness = (1 - (moved.unsqueeze(3) - atoms).abs()).clamp(min=0)
    th.testing.assert_close(found, ((log_policy.exp() * probs).unsqueeze(3) * nearness).sum((1, 2)), atol=1e-4, rtol=0)
    lacking = (not backup_entropy) * (log_policy.exp() * log_policy).sum((1, 2))
    scalar_target = rewards + gamma * ent_coef * ((probs @ atoms / ent_coef).logsumexp(1) + lacking)
    th.testing.assert_close(found @ atoms, scalar_target, atol=1e-4, rtol=0)
