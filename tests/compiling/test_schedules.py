"""A loss's weight is an input of the graph, so a schedule of it compiles once."""

import pytest

from sb3_maxent import CQL, DIAYN, SQL
from tests.compiling.twins import assert_alike, go_on, started
from tests.saving.runs import logs

CASES = {
    "bc_weight": lambda: dict(dataset=logs()),
    "conservative_weight": lambda: dict(algorithm=CQL, dataset=logs(), n_action_samples=2),
    "task_weight": lambda: dict(algorithm=DIAYN),
    "munchausen": lambda: dict(algorithm=SQL, env="CartPole-v1"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_new_weight_takes_effect_without_a_new_graph(name, graphs):
    compiled, plain = (started(mode, n_updates=1, **CASES[name](), **{name: 0.9}) for mode in (True, False))
    for model in (compiled, plain):
        for weight in (0.5, 0.01):
            setattr(model, name, weight)
            go_on(model, 1)
    assert compiled.is_compiled and len(graphs) == 1
    assert_alike(compiled, plain)
