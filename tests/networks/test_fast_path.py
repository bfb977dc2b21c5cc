"""The fast path must give what plain modules and plain autograd give."""

import subprocess
import sys
from copy import deepcopy
from functools import cache, partial
from unittest.mock import patch

import pytest
import torch as th
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_maxent import SAC, SQL
from sb3_maxent.algorithms import arguments
from sb3_maxent.networks import fast
from sb3_maxent.networks.fast import bookkeeping, products, stack
from sb3_maxent.networks.fast.products import largest_plain_product
from sb3_maxent.networks.mlp import make_mlp, run_ensemble, run_heads

needs_bf16 = pytest.mark.skipif(not fast.supports_bf16(th.device("cpu")), reason="this CPU has no bf16")


@pytest.fixture(scope="module", params=["AVX512", "AVX2"])
def either_kernel(request):
    """oneDNN's operator runs on any x86 processor, so both choices are tested whichever this one would get."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(th.backends.cpu, "get_cpu_capability", lambda: request.param)
        patch.setattr(products, "onednn_linear", cache(products.onednn_linear.__wrapped__))
        patch.setattr(products, "largest_plain_product", lambda dtype: 2**20)
        yield


def reference(networks, context, particles):
    """PyTorch's own Sequential, on joined inputs."""
    if particles is not None:
        context = th.cat([context.unsqueeze(1).expand(-1, particles.shape[1], -1), particles], -1)
    return th.stack([nn.Sequential.forward(network, context) for network in networks])


def results(run, networks, context, particles):
    """The outputs, and the gradient of everything that asks for one."""
    leaves = [context, particles, *(parameter for network in networks for parameter in network.parameters())]
    outputs = run(networks, context, particles)
    direction = th.randn(outputs.shape, generator=th.Generator().manual_seed(0))
    return outputs, *th.autograd.grad(outputs, [leaf for leaf in leaves if leaf is not None and leaf.requires_grad], direction)


def relative_error(actual, expected):
    return ((actual - expected).norm() / (expected.norm() + 1e-9)).item()


@pytest.mark.usefixtures("either_kernel")
@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    dtype=st.sampled_from([th.float32, None]),
    n_networks=st.integers(1, 3),
    batch_size=st.sampled_from([1, 5, 200]),
    width=st.sampled_from([1, 70]),
    n_particles=st.sampled_from([None, 1, 4]),
    net_arch=st.sampled_from([[], [8], [128, 96], [16, 16, 16]]),
    output_dim=st.sampled_from([None, 1, 7]),
    options=st.sampled_from([{}, {}, {"layer_norm": True}, {"activation_fn": nn.Tanh}]),
    frozen=st.sampled_from(["nothing", "weights", "context"]),
)
def test_outputs_and_gradients(dtype, n_networks, batch_size, width, n_particles, net_arch, output_dim, options, frozen):
    th.manual_seed(0)
    networks = [make_mlp(width + (3 if n_particles else 0), output_dim, net_arch, **options) for _ in range(n_networks)]
    context = th.randn(batch_size, width, requires_grad=frozen != "context" or not net_arch)
    particles = th.randn(batch_size, n_particles, 3, requires_grad=True) if n_particles else None
    for network in networks:
        network.requires_grad_(frozen != "weights")
    expected = results(reference, networks, context, particles)
    with fast.dense_path(dtype):
        actual = results(run_ensemble, networks, context, particles)
        with th.no_grad():
            th.testing.assert_close(run_ensemble(networks, context, particles), actual[0])
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        assert relative_error(ours, theirs) < 1e-4


@pytest.mark.usefixtures("either_kernel")
@pytest.mark.parametrize("net_arch", [[], [8], [256, 256]])
@pytest.mark.parametrize("options", [{}, {"layer_norm": True}])
@pytest.mark.parametrize("make_head", [nn.Linear, partial(nn.Linear, bias=False), lambda *sizes: make_mlp(*sizes, [4])])
def test_a_trunk_with_heads(net_arch, options, make_head):
    def run(modules, context, _):
        return th.stack(run_heads(modules[0], modules[1:], context))

    def plain(modules, context, _):
        return th.stack([head(modules[0](context)) for head in modules[1:]])

    modules = [make_mlp(5, None, net_arch, **options), *(make_head([5, *net_arch][-1], 3) for _ in range(2))]
    context = th.randn(200, 5, requires_grad=True)
    expected = results(plain, modules, context, None)
    with fast.dense_path(th.float32):
        actual = results(run, modules, context, None)
    assert max(map(relative_error, actual, expected)) < 1e-4


@pytest.mark.parametrize("output_dim", [None, 2])
@pytest.mark.parametrize("n_particles", [None, 1, 4])
def test_one_network_alone_and_a_write_into_its_outputs(output_dim, n_particles):
    def run(networks, context, particles):
        outputs = networks[0](context, particles)
        return (outputs.mul_(1) if output_dim else outputs).unsqueeze(0)

    networks = [make_mlp(8 if n_particles else 5, output_dim, [16, 16])]
    inputs = th.randn(6, 5, requires_grad=True), th.randn(6, n_particles, 3, requires_grad=True) if n_particles else None
    with fast.dense_path(th.float32):
        actual = results(run, networks, *inputs)
    th.testing.assert_close(actual, results(reference, networks, *inputs))


@pytest.mark.parametrize("n_particles", [1, 4])
def test_bf16_rounds_only_hidden_products(n_particles):
    networks = [make_mlp(103, 1, [128, 128]) for _ in range(2)]
    for network in networks:
        nn.init.constant_(network[-1].bias, 3000.0)
    inputs = th.randn(64, 100, requires_grad=True), th.randn(64, n_particles, 3, requires_grad=True)
    expected = results(reference, networks, *inputs)
    with fast.dense_path(th.bfloat16):
        actual = results(run_ensemble, networks, *inputs)
    assert all(tensor.dtype == th.float32 for tensor in actual)
    # Neighbouring bf16 numbers near 3000 lie 16 apart.
    assert 0 < (actual[0] - expected[0]).abs().max() < 0.01
    assert max(map(relative_error, actual[1:], expected[1:])) < 0.1


def test_hooks_and_subclasses_still_run():
    network, calls = make_mlp(3, 1, [8]), []
    network[1].register_forward_hook(lambda *_: calls.append(1))
    nn.utils.parametrizations.weight_norm(network[0])
    inputs = th.randn(4, 3)
    with fast.dense_path(th.float32):
        outputs = network(inputs)
    assert calls == [1]
    th.testing.assert_close(outputs, nn.Sequential.forward(network, inputs))


def test_second_derivatives_work_on_the_plain_path():
    network, inputs = make_mlp(3, 1, [8]), th.randn(4, 3, requires_grad=True)
    with fast.dense_path(th.float32), fast.dense_path(None):
        (slope,) = th.autograd.grad(network(inputs).sum(), inputs, create_graph=True)
    slope.square().sum().backward()
    assert network[0].weight.grad.abs().sum() > 0


@pytest.mark.parametrize("broken", [lambda inputs, weight, *_: 2 * inputs @ weight.T, None], ids=["wrong", "missing"])
def test_a_broken_private_operator_is_not_used(monkeypatch, broken):
    monkeypatch.setattr(th.ops.mkldnn, "_linear_pointwise", type("Packet", (), {"default": broken} if broken else {}))
    monkeypatch.setattr(th.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(products, "onednn_linear", products.onednn_linear.__wrapped__)
    monkeypatch.setattr(products, "largest_plain_product", lambda dtype: 0)
    inputs, weight = th.randn(2, 256, 256)
    assert products.onednn_linear(th.float32) is None
    th.testing.assert_close(products.product(inputs, weight, relu=True), (inputs @ weight.T).relu())


@pytest.mark.parametrize(
    ("capabilities", "dtype", "kernels"),
    [
        pytest.param({"sse4a": True, "avx_vnni": True}, th.float32, ["plain", "onednn", "onednn"], id="Zen 5"),
        pytest.param({"sse4a": True}, th.float32, ["plain", "plain", "onednn"], id="Zen 4"),
        pytest.param({"avx_vnni": True}, th.float32, ["plain", "plain", "plain"], id="Intel"),
        pytest.param({"avx_vnni": True}, th.bfloat16, ["plain", "onednn", "onednn"], id="Intel, bf16"),
        pytest.param({}, th.float32, ["plain", "onednn", "onednn"], id="unknown"),
    ],
)
def test_each_processor_gets_the_kernel_that_suits_it(monkeypatch, capabilities, dtype, kernels):
    monkeypatch.setattr(th.cpu, "get_capabilities", lambda: capabilities, raising=False)
    monkeypatch.setattr(products, "largest_plain_product", largest_plain_product.__wrapped__)
    monkeypatch.setattr(products, "onednn_linear", lambda dtype: lambda *_: "onednn")
    monkeypatch.setattr(products, "linear", lambda *_: "plain")
    assert [products.product(*th.ones(2, size, size, dtype=dtype)) for size in (64, 128, 256)] == kernels


@pytest.mark.parametrize("has_operators", [True, False])
@pytest.mark.parametrize("kwargs", [{}, {"betas": (0.5, 0.9), "eps": 1e-3}, {"weight_decay": 0.1}, {"amsgrad": True}])
def test_lean_bookkeeping_equals_pytorchs(monkeypatch, has_operators, kwargs):
    if not has_operators:
        monkeypatch.setattr(bookkeeping, "_fused_adam_works", lambda: False)
        monkeypatch.setattr(bookkeeping, "_foreach_lerp_works", lambda: False)
    ours = nn.Linear(4, 3)
    theirs, inputs = deepcopy(ours), th.randn(5, 4)
    lean = fast.make_optimizer(th.optim.Adam, list(ours.parameters()), lr=0.1, **kwargs)
    plain = th.optim.Adam(theirs.parameters(), lr=0.1, **kwargs)
    for _ in range(4):
        # This form gives the weight a transposed gradient.
        fast.minimize(lean, (inputs @ ours.weight.T.contiguous() + ours.bias).square().sum())
        plain.zero_grad()
        theirs(inputs).square().sum().backward()
        plain.step()
    th.testing.assert_close(ours.state_dict(), theirs.state_dict())
    th.testing.assert_close(lean.state_dict()["state"], plain.state_dict()["state"])

    expected = 0.75 * ours.weight.detach() + 0.25
    fast.lerp_all([ours.weight], [th.ones(3, 4)], 0.25)
    th.testing.assert_close(ours.weight.detach(), expected)


def trained(algorithm, policy, dense_dtype, **kwargs):
    """Plain gradient descent, since Adam would hide a wrong scale and magnify rounding."""
    policy_kwargs = {"net_arch": [128, 128], "optimizer_class": th.optim.SGD, **kwargs.pop("policy_kwargs", {})}
    model = algorithm(policy, "MaxEnt/MultiGoal-v0", seed=0, device="cpu", policy_kwargs=policy_kwargs, **kwargs)
    start = model.policy.parameters_to_vector()
    model._dense_dtype = dense_dtype
    return th.as_tensor(model.learn(103).policy.parameters_to_vector() - start)


@pytest.mark.parametrize(
    ("algorithm", "policy", "kwargs"),
    [
        (SAC, "MlpPolicy", {}),
        (SAC, "GMMPolicy", {}),
        (SAC, "LatentSpacePolicy", {}),
        (SAC, "MlpPolicy", {"policy_kwargs": {"batch_norm": True, "n_atoms": 11}}),
        (SQL, "MlpPolicy", {}),
    ],
)
def test_training_takes_the_same_steps_on_either_path(algorithm, policy, kwargs):
    with patch.object(stack, "product", wraps=stack.product) as fast_product:
        plain_steps = trained(algorithm, policy, None, **kwargs)
        assert not fast_product.called
        fast_steps = trained(algorithm, policy, th.float32, **kwargs)
        assert fast_product.called
    assert relative_error(fast_steps, plain_steps) < 1e-3


@needs_bf16
def test_bf16_keeps_float32_state_and_differs_from_float32():
    models = [SAC("MlpPolicy", "Pendulum-v1", seed=0, device="cpu", precision=name).learn(103) for name in ("bf16", "float32")]
    state = [*models[0].policy.parameters(), *(item["exp_avg"] for item in models[0].critic.optimizer.state.values())]
    assert all(tensor.dtype == th.float32 for tensor in state)
    assert 0 < relative_error(*(th.as_tensor(model.policy.parameters_to_vector()) for model in models)) < 0.01


def test_without_bf16_hardware_training_warns_and_uses_float32(monkeypatch):
    monkeypatch.setattr(arguments, "supports_bf16", lambda device: False)
    with pytest.warns(UserWarning, match="no bf16"):
        fallback = SAC("MlpPolicy", "Pendulum-v1", seed=0, device="cpu", precision="bf16").learn(102)
    plain = SAC("MlpPolicy", "Pendulum-v1", seed=0, device="cpu").learn(102)
    assert (fallback.policy.parameters_to_vector() == plain.policy.parameters_to_vector()).all()


class LinearEncoder(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, features_dim=4)
        self.layer = nn.Linear(3, 4)

    def forward(self, observations):
        return self.layer(observations)


@pytest.mark.skipif(not th.backends.openmp.is_available(), reason="the thread count cannot be changed")
@pytest.mark.parametrize(
    ("policy_kwargs", "expected"),
    [
        ({"net_arch": [64, 64]}, 1),
        ({"net_arch": [64, 65]}, 2),
        ({"net_arch": [8], "features_extractor_class": LinearEncoder}, 2),
    ],
)
def test_only_small_updates_keep_to_one_thread_and_an_error_restores_the_count(request, policy_kwargs, expected):
    request.addfinalizer(partial(th.set_num_threads, th.get_num_threads()))
    th.set_num_threads(2)
    model = SAC("MlpPolicy", "Pendulum-v1", policy_kwargs=policy_kwargs, device="cpu")

    def report_threads(_samples):
        raise InterruptedError(th.get_num_threads())

    model._as_batch = report_threads
    with pytest.raises(InterruptedError, match=f"^{expected}$"):
        model.learn(101)
    assert th.get_num_threads() == 2


@pytest.mark.slow
def test_importing_and_training_change_no_process_wide_setting():
    script = """
import os, gymnasium, torch as th, stable_baselines3
def snapshot():
    arithmetic = (th.tensor(1e-40) * 2).item(), th.get_default_dtype(), th.get_float32_matmul_precision()
    return arithmetic, th.get_num_threads(), th.backends.mkldnn.enabled, dir(gymnasium.Env)
before, environment = snapshot(), dict(os.environ)
from sb3_maxent import SAC, SQL
assert environment == dict(os.environ)
SAC("MlpPolicy", "Pendulum-v1", precision="bf16").learn(102)
assert before == snapshot()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
