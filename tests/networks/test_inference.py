"""The shortcuts of ``predict`` and the inspection methods give what the plain layers give."""

import numpy as np
import pytest
import torch as th
from torch import nn

from sb3_maxent import SAC, SQL
from sb3_maxent.networks import inference
from sb3_maxent.networks.inference import inferring
from sb3_maxent.networks.mlp import WIDEST_REPEATED, join, make_mlp
from tests.saving.runs import short_pendulum, tiny_model


@pytest.fixture(autouse=True)
def all_products_are_large(monkeypatch):
    monkeypatch.setattr(inference, "FEWEST_MULTIPLICATIONS", 1)


def plain(network, context, particles):
    return nn.Sequential(*network)(join(context, particles)).unflatten(0, particles.shape[:2])


@pytest.mark.parametrize("dtype", [th.float32, th.float64])
@pytest.mark.parametrize("width", [3, WIDEST_REPEATED + 1])
@pytest.mark.parametrize(
    "options", [{}, dict(activation_fn=nn.Tanh), dict(layer_norm=True), dict(batch_norm=True), dict(residual=True)]
)
def test_a_network_gives_what_its_layers_give(options, width, dtype):
    network = make_mlp(width + 2, 4, [16, 16], **options).to(dtype)
    # Neither input is contiguous, and one state is not finite.
    context, particles = th.randn(width, 9, dtype=dtype).T, th.randn(5, 2, dtype=dtype).expand(9, -1, -1)
    context[0, 0] = th.nan
    with th.no_grad(), inferring():
        actual = network(context, particles)
    th.testing.assert_close(actual, plain(network, context, particles), equal_nan=True)


def test_what_a_hook_has_seen_is_not_overwritten():
    network, inputs, seen = make_mlp(3, 1, [16]), th.randn(9, 3), []
    network[0].register_forward_hook(lambda _, __, outputs: seen.append(outputs))
    with th.no_grad(), inferring():
        network(inputs)
    assert (seen[0] < 0).any()


def test_gradients_can_be_turned_on_again():
    network, context, particles = make_mlp(5, 1, [16]), th.randn(9, 3), th.randn(9, 4, 2, requires_grad=True)
    with inferring():
        actual = th.autograd.grad(network(context, particles).sum(), particles)
    th.testing.assert_close(actual, th.autograd.grad(plain(network, context, particles).sum(), particles))


@pytest.mark.skipif(not inference.HAS_ONEDNN, reason="needs oneDNN")
@pytest.mark.parametrize(("algorithm", "policy"), [(SAC, "LatentSpacePolicy"), (SAC, "MlpLstmPolicy"), (SQL, "MlpPolicy")])
def test_a_model_answers_through_onednn_and_trains_without(algorithm, policy, monkeypatch):
    model, obs = tiny_model(short_pendulum(), algorithm, policy=policy), np.random.default_rng(0).normal(size=(9, 3))
    product, calls = th.ops.mkldnn._linear_pointwise, []
    monkeypatch.setattr(th.ops.mkldnn, "_linear_pointwise", lambda *arguments: calls.append(1) or product(*arguments))
    model.learn(20)
    assert not calls
    for ask in (lambda: model.predict(obs, deterministic=True)[0], lambda: model.q_values(obs, obs[:, :1])):
        with monkeypatch.context() as patch:
            patch.setattr(inference, "HAS_ONEDNN", False)
            expected = ask()
        calls.clear()
        th.testing.assert_close(ask(), expected)
        assert calls
