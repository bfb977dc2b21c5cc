"""The self-check refuses a library that is slightly wrong, and takes one that only rounds in another way."""

import pytest
import torch as th
from torch import fx

from sb3_maxent import SAC, SQL
from sb3_maxent.algorithms import arguments
from sb3_maxent.compiling import acting, switch
from sb3_maxent.errors import CompilationError
from tests.compiling.twins import started
from tests.saving.runs import tiny_model, weights

WRONG = "computes other values than PyTorch"


@pytest.fixture
def miscompile(graphs, monkeypatch):
    """Have libraries pass their inputs before and after the call, and their outputs, to a function that may change them."""

    def install(spoil, module=switch):
        def load_wrong(*arguments, load=module.load_library):
            library = load(*arguments)

            def run(inputs):
                before = [tensor.clone() for tensor in inputs]
                outputs = library(list(inputs))
                spoil(before, inputs, outputs)
                return outputs

            return run

        monkeypatch.setattr(module, "load_library", load_wrong)

    return install


@pytest.mark.parametrize("factor", [1.002, float("nan")])
@pytest.mark.parametrize("position", [0, 1, -2], ids=["metrics", "critic's gradient", "actor's gradient"])
def test_a_wrong_output_is_found(miscompile, position, factor):
    miscompile(lambda _before, _after, outputs: outputs[position].mul_(factor))
    with pytest.raises(CompilationError, match=WRONG):
        started(True)


def test_one_wrong_step_in_any_weight_target_or_moment_is_found(miscompile, monkeypatch):
    """The rate and tau are zero for now, as in a schedule's warm-up."""
    moved, spoiled = set(), []

    def overshoot(before, after, _outputs):
        moved.update(position for position, old in enumerate(before) if not old.equal(after[position]))
        for position in spoiled:
            after[position] += 0.02 * (after[position] - before[position])

    miscompile(overshoot)
    checks, check = [], switch.Program.check
    monkeypatch.setattr(switch.Program, "check", lambda *arguments: (checks.append(arguments), check(*arguments)))
    tiny_model(compile=True, learning_rate=lambda _: 0.0, tau=1e-9, policy_kwargs=dict(net_arch=[], n_critics=1)).learn(17)
    # Three layers and α, each tensor with two moments and a count, and the target's layer.
    assert len(moved) == (3 * 2 + 1) * 4 + 2
    for position in sorted(moved):
        spoiled[:] = [position]
        with pytest.raises(CompilationError, match=WRONG):
            check(*checks[0])


def test_bf16_is_held_to_a_few_percent(miscompile, monkeypatch):
    monkeypatch.setattr(arguments, "supports_bf16", lambda device: True)
    miscompile(lambda _before, _after, outputs: outputs[1].mul_(1.05))
    with pytest.raises(CompilationError, match=WRONG):
        started(True, precision="bf16")


def test_wrong_acting_is_found_and_costs_no_action(miscompile, monkeypatch):
    monkeypatch.setattr(acting, "UPDATES_BEFORE_COMPILING", 0)
    miscompile(lambda _before, _after, outputs: outputs[0].mul_(1.002), acting)
    with pytest.warns(UserWarning, match=f"Acting goes on uncompiled.*{WRONG}"):
        model = started("auto")
    assert weights(model) == weights(started(False))
    with pytest.raises(CompilationError, match=WRONG):
        started(True)


class InDouble(fx.Interpreter):
    """A correct library that rounds less often than PyTorch."""

    def call_function(self, target, args, kwargs):
        if target in (th.ops.aten.sum.dim_IntList, th.ops.aten.mm.default):
            return target(*[x.double() if isinstance(x, th.Tensor) else x for x in args], **kwargs).float()
        return super().call_function(target, args, kwargs)


@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_other_rounding_is_no_error_even_where_adam_follows_nothing_else(graphs, monkeypatch, algorithm):
    """The bias of the input's batch norm has no gradient but rounding, so its steps have either sign."""
    monkeypatch.setattr(
        switch, "load_library", lambda graph, *_: lambda inputs: list(InDouble(graph).run(*[x.detach() for x in inputs]))
    )
    assert started(True, algorithm, policy_kwargs=dict(net_arch=[8], batch_norm=True)).is_compiled


def test_a_tie_that_tips_once_is_no_error(miscompile):
    factors = [1.2]
    miscompile(lambda _before, _after, outputs: outputs[1].mul_(factors.pop() if factors else 1))
    assert started(True).is_compiled
