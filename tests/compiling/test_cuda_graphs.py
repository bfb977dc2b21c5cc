"""A CUDA graph makes the updates of plain PyTorch. Without a GPU, a stand-in for the capture tests the rest."""

import pytest
import torch as th

from sb3_maxent import SQL
from sb3_maxent.buffers.selection import ArraySource
from sb3_maxent.compiling import acting, cuda, operators, switch
from sb3_maxent.compiling.snapshot import Snapshot
from tests.compiling.test_changes_take_effect import INPUTS
from tests.compiling.twins import FALLING, assert_alike, go_on
from tests.saving.runs import TINY, tiny_model

pytestmark = pytest.mark.filterwarnings("error:.*uncompiled", "ignore:.*replay buffer is empty")
CASES = {
    "sac": {},
    "sql": dict(algorithm=SQL, policy_delay=2),
    "droq": dict(policy_kwargs=dict(net_arch=[8], dropout_rate=0.1, layer_norm=True)),
    "redq with priorities": dict(n_target_critics=1, prioritized_replay=True),
}


def repeat_on_cpu(run, _device):
    """As a capture does, this runs once with no lasting result, and then always writes into the same outputs."""
    outputs = [output.clone() for output in run()]
    return lambda: th._foreach_copy_(outputs, run()), outputs


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)], autouse=True)
def device(request, monkeypatch):
    monkeypatch.setitem(TINY, "device", request.param)
    monkeypatch.setattr(acting, "UPDATES_BEFORE_COMPILING", 1)
    if request.param == "cpu":
        monkeypatch.setattr(cuda, "capture", repeat_on_cpu)
        monkeypatch.setattr(ArraySource, "can_read", lambda _buffer: False)  # So it is on a GPU.
        # A GPU's graph keeps PyTorch's own Adam, and its dropout is a single operator.
        monkeypatch.setattr(operators, "decompositions", dict)
        monkeypatch.setattr(th.nn.functional, "dropout", lambda x, p, is_on, _: th.native_dropout(x, p, is_on)[0])
        for module in (acting, switch):
            monkeypatch.setattr(module, "compiler_version", lambda: "none")
            monkeypatch.setattr(module, "load_library", lambda graph, examples, *_: cuda.CudaGraph(graph, examples))


def twins(n_updates, **kwargs):
    return [
        tiny_model(compile=mode, learning_rate=FALLING, **kwargs).learn(TINY["learning_starts"] + n_updates)
        for mode in (True, False)
    ]


@pytest.mark.parametrize("name", CASES)
def test_graphed_updates_equal_plain_ones(name):
    graphed, plain = twins(50, **CASES[name])
    assert graphed.is_compiled and graphed.owners.controller.switch.is_compiled
    assert_alike(graphed, plain)


@pytest.mark.parametrize("name", ["tau", "reward_scale", "schedule", "set_parameters", "weights' data"])
def test_a_capture_freezes_no_number_and_no_address(name):
    graphed, plain = twins(3)
    for model in (graphed, plain):
        INPUTS[name](model)
    assert_alike(go_on(graphed), go_on(plain))
    assert graphed.is_compiled


def test_batch_norms_statistics_are_written_back():
    graphed, plain = (
        model.critic.qf0[0].running_mean for model in twins(3, policy_kwargs=dict(net_arch=[8], batch_norm=True))
    )
    th.testing.assert_close(graphed, plain)


@pytest.mark.filterwarnings("ignore:learning_rate is 0")
def test_two_replays_on_one_batch_draw_other_noise():
    model = tiny_model(compile=True, learning_rate=0, tau=0).learn(TINY["learning_starts"] + 2)
    samples, losses = model.replay_buffer.sample(8), set()
    model.replay_buffer.sample = lambda *_: samples
    for _ in range(2):
        model.train(1, 8)
        losses.add(model.logger.name_to_value["train/actor_loss"])
    assert model.is_compiled and len(losses) == 2


def test_a_weight_that_had_no_gradient_at_the_capture_is_written_back():
    """Fused Adam does not count up a tensor's version."""

    def run(mode):
        model = tiny_model(compile=mode, learning_rate=3e-3)
        th.nn.init.constant_(model.actor.latent_pi[0].bias, -100)
        model.learn(TINY["learning_starts"] + 2)
        th.nn.init.constant_(model.actor.latent_pi[0].bias, 0)
        return go_on(model)

    assert_alike(run(True), run(False))


def test_an_optimizer_that_counts_its_steps_on_another_device_is_not_traced():
    """As any but a fused one does on a GPU. The fused kernel, which a trace calls, would read that address all the same."""
    weight = th.zeros(1, requires_grad=True)
    optimizer = th.optim.AdamW([weight])
    optimizer.state[weight]["step"] = th.zeros((), device="meta")
    assert "fused=True" in Snapshot([optimizer], is_forced=True).obstacle


def test_a_program_is_not_reused_on_another_device():
    here, there = (Snapshot([th.zeros(1, device=device)], is_forced=True) for device in ("cpu", "meta"))
    assert here.signature != there.signature


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True)
def test_a_round_logs_the_mean_of_all_its_updates():
    """Each replay writes its metrics into the same tensor."""
    assert_alike(*twins(3, gradient_steps=4))
