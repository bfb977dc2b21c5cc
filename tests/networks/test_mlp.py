"""The MLP, its precision and the helpers of its training must give what PyTorch's own modules give."""

import subprocess
import sys
from copy import deepcopy
from functools import partial

import pytest
import torch as th
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_maxent import SAC
from sb3_maxent.algorithms import arguments
from sb3_maxent.networks.mlp import dense_path, make_mlp, run_ensemble
from sb3_maxent.networks.optimizers import make_optimizer, minimize
from sb3_maxent.networks.targets import lerp_all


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
    # In float32, rounding can put a unit on either side of ReLU's kink.
    networks = [make_mlp(width + 3 * bool(n_particles), output_dim, net_arch, **options).double() for _ in range(n_networks)]
    context = th.randn(batch_size, width, dtype=th.float64, requires_grad=frozen != "context" or not net_arch)
    particles = th.randn(batch_size, n_particles, 3, dtype=th.float64, requires_grad=True) if n_particles else None
    for network in networks:
        network.requires_grad_(frozen != "weights")
    expected = results(reference, networks, context, particles)
    with dense_path(dtype):
        actual = results(run_ensemble, networks, context, particles)
        with th.no_grad():
            th.testing.assert_close(run_ensemble(networks, context, particles), actual[0])
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        assert relative_error(ours, theirs) < 1e-4


@pytest.mark.parametrize("output_dim", [None, 2])
@pytest.mark.parametrize("n_particles", [None, 1, 4])
def test_one_network_alone_and_a_write_into_its_outputs(output_dim, n_particles):
    def run(networks, context, particles):
        outputs = networks[0](context, particles)
        return (outputs.mul_(1) if output_dim else outputs).unsqueeze(0)

    networks = [make_mlp(8 if n_particles else 5, output_dim, [16, 16])]
    inputs = th.randn(6, 5, requires_grad=True), th.randn(6, n_particles, 3, requires_grad=True) if n_particles else None
    with dense_path(th.float32):
        actual = results(run, networks, *inputs)
    th.testing.assert_close(actual, results(reference, networks, *inputs))


@pytest.mark.parametrize("n_particles", [1, 4])
def test_bf16_rounds_only_hidden_products(n_particles):
    networks = [make_mlp(103, 1, [128, 128]) for _ in range(2)]
    for network in networks:
        nn.init.constant_(network[-1].bias, 3000.0)
    inputs = th.randn(64, 100, requires_grad=True), th.randn(64, n_particles, 3, requires_grad=True)
    expected = results(reference, networks, *inputs)
    with dense_path(th.bfloat16):
        actual = results(run_ensemble, networks, *inputs)
    assert all(tensor.dtype == th.float32 for tensor in actual)
    # Neighbouring bf16 numbers near 3000 lie 16 apart.
    assert 0 < (actual[0] - expected[0]).abs().max() < 0.01
    assert max(map(relative_error, actual[1:], expected[1:])) < 0.1


def test_hooks_and_subclasses_still_run():
    network, calls = make_mlp(3, 1, [8]), []
    network[1].register_forward_hook(lambda *_: calls.append(1))
    network[2].register_forward_pre_hook(lambda *_: calls.append(2))
    nn.utils.parametrizations.weight_norm(network[0])
    inputs = th.randn(4, 3)
    with dense_path(th.float32):
        outputs = network(inputs)
    assert calls == [1, 2]
    th.testing.assert_close(outputs, nn.Sequential.forward(network, inputs))


@pytest.mark.parametrize("dtype", [None, th.float32])
def test_second_derivatives_work(dtype):
    network, inputs = make_mlp(3, 1, [8]), th.randn(4, 3, requires_grad=True)
    with dense_path(dtype):
        (slope,) = th.autograd.grad(network(inputs).sum(), inputs, create_graph=True)
    slope.square().sum().backward()
    assert network[0].weight.grad.abs().sum() > 0


@pytest.mark.parametrize("kwargs", [{}, {"betas": (0.5, 0.9), "eps": 1e-3}, {"weight_decay": 0.1}, {"amsgrad": True}])
def test_steps_equal_pytorchs(kwargs):
    ours = nn.Linear(4, 3)
    theirs, inputs = deepcopy(ours), th.randn(5, 4)
    lean = make_optimizer(th.optim.Adam, list(ours.parameters()), lr=0.1, **kwargs)
    plain = th.optim.Adam(theirs.parameters(), lr=0.1, **kwargs)
    for _ in range(4):
        # This form gives the weight a transposed gradient.
        minimize(lean, (inputs @ ours.weight.T.contiguous() + ours.bias).square().sum())
        plain.zero_grad()
        theirs(inputs).square().sum().backward()
        plain.step()
    th.testing.assert_close(ours.state_dict(), theirs.state_dict())
    th.testing.assert_close(lean.state_dict()["state"], plain.state_dict()["state"])

    expected = 0.75 * ours.weight.detach() + 0.25
    lerp_all([ours.weight], [th.ones(3, 4)], 0.25)
    th.testing.assert_close(ours.weight.detach(), expected)


def test_bf16_keeps_float32_state_and_differs_from_float32(monkeypatch):
    # Any CPU can emulate it.
    monkeypatch.setattr(arguments, "supports_bf16", lambda device: True)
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
        ({"net_arch": [64, 128]}, 1),
        ({"net_arch": [64, 129]}, 2),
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
