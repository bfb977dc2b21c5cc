"""The compiled update reaches the fixed point of the soft Bellman equation."""

import math

import pytest
from gymnasium.wrappers import TimeLimit

from sb3_maxent import SAC, SQL
from tests.compiling.twins import needs_compiler, slow_unless
from tests.oracles.fitting import draws, learn, mean_soft_value
from tests.tasks import Bandit, box, gaussian


@needs_compiler
@pytest.mark.parametrize("seed", slow_unless(range(3), [0]))
@pytest.mark.parametrize("algorithm", slow_unless([SAC, SQL], [SAC]))
def test_looping_state_with_a_gaussian_reward(algorithm, seed):
    """The optimal policy is N(0.3, 0.2²), and V = α log ∫ exp(r / α) da / (1 - γ). The seeds share one compilation."""
    # The lower of two critics falls short by their error, compiled or not: smaller ones miss V by up to 4%.
    value = (2 + math.log(0.2 * math.sqrt(2 * math.pi))) / (1 - 0.5)
    reward = gaussian(0.3, 0.2)
    env = TimeLimit(Bandit(lambda action: 2 + reward(action), box(1), loops=True), 3)
    model = learn(algorithm, env, 3000, rate=3e-3, net_arch=(64, 64), gamma=0.5, ent_coef=1.0, seed=seed, compile=True)
    assert model.is_compiled
    actions = draws(model)
    assert actions.mean() == pytest.approx(0.3, abs=0.03)
    assert actions.std() == pytest.approx(0.2, rel=0.15)
    assert mean_soft_value(model, Bandit.OBS) == pytest.approx(value, rel=0.03)
