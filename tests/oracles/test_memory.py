"""Recurrent policies on tasks whose last action should follow a cue that only the first observation shows."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_maxent import SAC, SQL
from tests.compiling.twins import slow_unless
from tests.oracles.fitting import learn
from tests.tasks import box

SEEDS = slow_unless([0, 1, 2], quick=[0])


class Cue(gym.Env):
    """Four steps. The last pays ±1 for a discrete action, and a log density around half the cue for a continuous one."""

    observation_space = box(2)

    def __init__(self, action_space):
        self.action_space = action_space

    @staticmethod
    def observe(step, cue):
        return np.float32([step / 4, cue * (step == 0)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.cue = 0, self.np_random.choice([-1, 1])
        return self.observe(0, self.cue), {}

    def step(self, action):
        self.steps += 1
        is_discrete = isinstance(self.action_space, spaces.Discrete)
        reward = (2 * action - 1) * self.cue if is_discrete else -((action[0] - self.cue / 2) ** 2) / (2 * 0.2**2)
        return self.observe(self.steps, self.cue), float(reward) * (self.steps == 4), self.steps == 4, False, {}


def walk(model, cue, actions):
    """The observation of each step, and the model's state before it, in an episode with these actions."""
    state = None
    for step, action in enumerate(actions):
        yield Cue.observe(step, cue), state
        state = model.remember(Cue.observe(step, cue), action, state=state)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_values_and_policy_of_each_step(algorithm, seed):
    model = learn(
        algorithm, Cue(spaces.Discrete(2)), 800, "MlpLstmPolicy", ent_coef=0.5, gamma=0.9, tau=0.2, seed=seed, window_length=4
    )
    due = [([1.3283] * 2, 0.5, 1.6749), ([1.1293] * 2, 0.5, 1.4759), ([0.9082] * 2, 0.5, 1.2548), ([1, -1], 0.9820, 1.0091)]
    for cue, actions in [(1, [0, 0, 1, 0]), (1, [1, 1, 0, 0]), (-1, [0, 0, 1, 0]), (-1, [1, 0, 0, 0])]:
        right_and_wrong = [1, 0] if cue == 1 else [0, 1]
        for (obs, state), (q_values, share, value) in zip(walk(model, cue, actions), due, strict=True):
            assert model.q_values(obs, right_and_wrong, state=state) == pytest.approx(q_values, abs=0.04)
            # An agent that hid the cue in its own actions would not be uniform before the last step.
            assert np.exp(model.log_prob(obs, right_and_wrong[0], state=state)) == pytest.approx(share, abs=0.02)
            assert model.soft_value(obs, state=state) == pytest.approx(value, abs=0.04)


@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_without_memory_the_last_action_is_a_guess(algorithm):
    model = learn(algorithm, Cue(spaces.Discrete(2)), 300, ent_coef=0.5, gamma=0.9, learning_starts=4000)
    assert np.exp(model.log_prob(Cue.observe(3, 1), 1)) == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_continuous_actions_follow_the_cue_through_predict(algorithm, seed):
    model = learn(
        algorithm, Cue(box(1)), 1900, "MlpLstmPolicy", 0.01, (64, 64), ent_coef=1.0, gamma=0.9, seed=seed, window_length=4
    )
    cues, state = np.repeat([-1, 1], 2000), None
    for step in range(4):
        actions, state = model.predict(np.stack([Cue.observe(step, cue) for cue in cues]), state)
    assert actions.reshape(2, -1).mean(1) == pytest.approx([-0.5, 0.5], abs=0.04)
    assert actions.reshape(2, -1).std(1) == pytest.approx([0.2, 0.2], abs=0.03)
