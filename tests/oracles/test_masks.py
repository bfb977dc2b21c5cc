"""Soft values and entropies over the actions that a mask allows."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_maxent import SAC, SQL
from tests.compiling.twins import slow_unless
from tests.oracles.fitting import falling, learn
from tests.tasks import box

STATES = np.eye(2, dtype=np.float32)


class Forbidden(gym.Env):
    """State 0 leads to state 1, where the actions pay 1, 0 and 5 and end the episode. Half of the episodes start there."""

    observation_space, action_space = box(2), spaces.Discrete(3)
    MASKS = np.array([[True, False, False], [True, True, False]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(2)
        return STATES[self.state], {}

    def action_masks(self):
        return self.MASKS[self.state]

    def step(self, action):
        assert self.action_masks()[action]
        is_last, self.state = self.state == 1, 1
        return STATES[1], is_last * [1.0, 0.0, 5.0][action], bool(is_last), False, {}


@pytest.mark.parametrize("seed", slow_unless([0, 1, 2], quick=[0]))
@pytest.mark.parametrize("time_limit", [1, 2])
@pytest.mark.parametrize(("algorithm", "dueling"), [(SAC, False), (SQL, False), (SQL, True)])
def test_the_next_value_counts_only_allowed_actions(algorithm, dueling, time_limit, seed):
    """With a limit of one step, state 0 learns only from the masks of states in which an episode was cut."""
    settings = dict(ent_coef=1, gamma=0.9, tau=0.2, batch_size=64, action_masking=True, buffer_size=1000, seed=seed)
    settings |= dict(learning_starts=100, train_freq=1)
    env = gym.wrappers.TimeLimit(Forbidden(), time_limit)
    model = algorithm("MlpPolicy", env, falling(0.01), policy_kwargs=dict(net_arch=[32], dueling=dueling), **settings)
    for network in (*model.critic.q_networks, *model.critic_target.q_networks):
        network.output_bias[-1] = 5
    model.learn(400)
    first, second = (dict(action_masks=mask) for mask in Forbidden.MASKS)
    assert model.q_values(STATES[1], 2, **second) > 3
    assert np.exp(model.log_prob(STATES[1], [0, 1, 2], **second)) == pytest.approx([0.7311, 0.2689, 0], abs=0.01)
    assert model.soft_value(STATES[1], **second) == pytest.approx(1.3133, abs=0.02)
    assert model.q_values(STATES[0], 0, **first) == pytest.approx(1.1819, abs=0.02)


@pytest.mark.parametrize("policy", slow_unless(["MlpPolicy", "MlpLstmPolicy"], quick=["MlpPolicy"]))
@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_the_entropy_target_is_a_share_of_what_the_masks_allow(algorithm, policy):
    """State 0 has no choice. So the whole target of 0.8 · log 3 is out of reach, and state 1 should get 0.8 · log 2."""
    settings = dict(action_masking=True, target_entropy=0.8 * np.log(3), rate=0.02, batch_size=64)
    model = learn(algorithm, gym.wrappers.TimeLimit(Forbidden(), 1), 500, policy, **settings)
    log_probs = model.log_prob(STATES[1], [0, 1], action_masks=Forbidden.MASKS[1])
    assert -np.exp(log_probs) @ log_probs == pytest.approx(0.8 * np.log(2), abs=0.02)


class ForbiddenHybrid(Forbidden):
    action_space = spaces.Dict(choice=spaces.Discrete(3), x=box(1))

    def step(self, action):
        return super().step(action["choice"])


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_masks_reach_the_choices_of_hybrid_actions(algorithm):
    """x changes nothing, so it adds α · log 2 to each value."""
    env = gym.wrappers.TimeLimit(ForbiddenHybrid(), 1)
    model = learn(algorithm, env, 700, action_masking=True, ent_coef=0.5, discrete_ent_coef=1, gamma=0.9)
    choices = [action["choice"] for action in model.sample_actions(STATES[1], 5000, action_masks=Forbidden.MASKS[1])]
    assert np.bincount(choices) / 5000 == pytest.approx([0.7311, 0.2689], abs=0.03)
    q_value = model.q_values(STATES[0], dict(choice=0, x=[0.0]), action_masks=Forbidden.MASKS[0])
    assert q_value == pytest.approx(0.9 * (1.3133 + 0.5 * np.log(2)), abs=0.04)
