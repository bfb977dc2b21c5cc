"""With the same noise and a falling rate, 50 compiled updates equal 50 uncompiled ones, for each kind of Learner part."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv

from sb3_maxent import CQL, DIAYN, SAC, SQIL, SQL, VDS, HierarchicalSAC, ValueSAC, compose
from sb3_maxent.algorithms import arguments
from sb3_maxent.compiling import switch
from sb3_maxent.networks.actors import ImplicitActor
from tests.algorithms.test_action_masking import Masked
from tests.compiling.twins import FALLING, assert_alike, needs_compiler, slow_unless, state
from tests.saving.runs import OFF_POLICY_NAMES, TINY, logs, lower_level, short_gripper, short_pendulum, tiny_model
from tests.saving.scenarios import gripper, zoo_name
from tests.tasks import SpacesEnv, box

N_UPDATES = 50
pytestmark = pytest.mark.filterwarnings("error:.*uncompiled")


def networks(**kwargs):
    return dict(policy_kwargs=dict(net_arch=[8], **kwargs))


def two_axes():
    return SpacesEnv(box(3), box(2))


def mixed_spaces():
    observations = spaces.Dict(position=spaces.Box(-1, 1, (2,), np.float64), gear=spaces.Discrete(3, start=1))
    return SpacesEnv(observations, spaces.MultiDiscrete([3, 2], start=[-1, 0]))


# The env and the arguments. Each case joins several features, since each takes most of a minute to compile.
CASES = {
    "sac": lambda: (short_pendulum(), {}),
    "sql": lambda: (short_pendulum(), dict(algorithm=SQL)),
    "sql-fitted-rbf-her": lambda: (
        BitFlippingEnv(3, continuous=True, max_steps=4),
        dict(
            algorithm=SQL,
            policy="MultiInputPolicy",
            value_estimator="fitted",
            kernel="rbf",
            replay_buffer_class=HerReplayBuffer,
        ),
    ),
    "sql-uniform-ras-redq": lambda: (
        two_axes(),
        dict(algorithm=SQL, value_estimator="uniform", sampler_update="ras", sampler_batch_size=4, n_target_critics=1),
    ),
    "sql-discrete-prioritized-n-step": lambda: (
        gym.make("CartPole-v1"),
        dict(algorithm=SQL, double_q=True, prioritized_replay=True, n_steps=3, **networks(dueling=True)),
    ),
    "sac-discrete-dict-adamw": lambda: (
        mixed_spaces(),
        dict(policy="MultiInputPolicy", **networks(optimizer_class=th.optim.AdamW, optimizer_kwargs=dict(amsgrad=True))),
    ),
    "value-sac-mixture-scored": lambda: (
        two_axes(),
        dict(algorithm=ValueSAC, policy="GMMPolicy", reparameterize=False, action_prior="normal"),
    ),
    "xqc-delayed": lambda: (
        short_pendulum(),
        dict(reward_scale="auto", policy_delay=2, **networks(batch_norm=True, weight_projection=True, n_atoms=11)),
    ),
    "flash-rainbow": lambda: (
        gym.make("CartPole-v1"),
        dict(algorithm=SQL, munchausen=0.9, reward_scale=0.1, **networks(residual=True, dueling=True, n_atoms=11)),
    ),
    "tqc": lambda: (short_pendulum(), networks(n_quantiles=5)),
    "droq-flow": lambda: (two_axes(), dict(policy="LatentSpacePolicy", **networks(dropout_rate=0.2, layer_norm=True))),
    "diayn-sde-decay": lambda: (
        short_pendulum(),
        dict(algorithm=DIAYN, n_skills=3, use_sde=True, **networks(optimizer_kwargs=dict(weight_decay=0.1))),
    ),
    "recurrent-hybrid-masked": partial(gripper, **networks(lstm_hidden_size=4, n_lstm_layers=2)),
    "cal-ql-cloning": lambda: (
        short_pendulum(),
        dict(algorithm=CQL, dataset=logs(), calibrated=True, n_action_samples=2, bc_weight=0.5, prioritized_replay=True),
    ),
    "vds": lambda: (
        gym.make("MaxEnt/MazeA-v0", max_episode_steps=5),
        dict(algorithm=VDS, policy="MultiInputPolicy", n_members=2, ensemble_delay=1, n_candidates=4),
    ),
}
# These only join parts that the cases above compile.
TRACED_CASES = {
    **CASES,
    **{f"zoo-{name}": partial(zoo_name, name) for name in OFF_POLICY_NAMES},
    "sql-implicit": lambda: (short_pendulum(), dict(algorithm=SQL, **networks(actor_class=ImplicitActor))),
    "diayn-directions": lambda: (
        short_pendulum(),
        dict(algorithm=DIAYN, n_skills=2, classifier_entries=[2], skill_directions=[[1], [-1]], task_weight=0.5),
    ),
    "diayn-sampler": lambda: (short_pendulum(), dict(algorithm=DIAYN, **networks(actor_class=ImplicitActor))),
    "hierarchy": lambda: (short_pendulum(), dict(algorithm=HierarchicalSAC, lower_level=lower_level())),
    "sparse-targets": lambda: (short_pendulum(), dict(target_update_interval=3, tau=0.5, gradient_steps=2)),
    "clipped-delayed-value": lambda: (short_pendulum(), dict(algorithm=ValueSAC, max_grad_norm=0.1, policy_delay=2)),
    "critic-only": lambda: (
        gym.make("MaxEnt/MazeA-v0", max_episode_steps=5),
        dict(algorithm=SQL, policy="MultiInputPolicy", **networks(critic_only_keys=["achieved_goal"])),
    ),
    "recurrent-hybrid-masked-sql": partial(gripper, algorithm=SQL),
    "masked-dueling": lambda: (Masked(), dict(algorithm=SQL, action_masking=True, **networks(dueling=True))),
    "sql-tqc": lambda: (short_pendulum(), dict(algorithm=SQL, **networks(n_quantiles=5))),
    "iqn-masked-prioritized": lambda: (
        Masked(),
        dict(algorithm=SQL, action_masking=True, prioritized_replay=True, **networks(n_quantiles=4, dueling=True)),
    ),
    "hybrid-component-wise": lambda: (SpacesEnv(box(2), spaces.Tuple([box(1), spaces.MultiBinary(9)])), {}),
    "cql-gripper": lambda: gripper(algorithm=CQL, dataset=logs(short_gripper), bc_updates=3, n_action_samples=2),
    "cql-discrete": lambda: (gym.make("CartPole-v1"), dict(algorithm=CQL, dataset=logs(lambda: gym.make("CartPole-v1")))),
    "sqil-sampler": lambda: (short_pendulum(), dict(algorithm=SQIL, dataset=logs(), **networks(actor_class=ImplicitActor))),
    "many-actions": lambda: (SpacesEnv(box(2), spaces.Discrete(300)), dict(critic_learning_rate=1e-3)),
    "component-wise": lambda: (SpacesEnv(box(2), spaces.MultiBinary(9)), dict(algorithm=SQL)),
}


def trained(name, compile, n_updates):
    """The replay buffer is filled first, so that both runs update on the same data, however their actions are rounded."""
    env, kwargs = TRACED_CASES[name]()
    if kwargs.get("policy_kwargs", {}).get("batch_norm"):
        # The bias of the input's batch norm has a gradient of exactly zero, since the next batch norm removes it. What is
        # computed there is rounding, about 1e-8, which Adam's usual epsilon would blow up into full steps.
        kwargs["policy_kwargs"]["optimizer_kwargs"] = dict(eps=1e-3)
    model = tiny_model(env, **{**kwargs, "learning_rate": FALLING, "learning_starts": 100, "compile": compile}).learn(64)
    for update in range(1, n_updates + 1):
        # The last rate is zero, which some forms of Adam turn into NaN.
        model._current_progress_remaining = 1 - update / n_updates
        model.train(model.gradient_steps, TINY["batch_size"])
    assert model.is_compiled == compile
    return model, th.get_rng_state()


def check_twins(name, n_updates):
    (compiled, compiled_generator), (plain, plain_generator) = (trained(name, compile, n_updates) for compile in (True, False))
    assert_alike(compiled, plain)
    assert th.equal(compiled_generator, plain_generator)
    if compiled.prioritized_replay:
        rows = np.arange(64)
        assert compiled.replay_buffer.priorities[rows] == pytest.approx(plain.replay_buffer.priorities[rows], rel=1e-3)


@needs_compiler
@pytest.mark.parametrize("name", slow_unless(CASES, ["sac"]))
def test_compiled_updates_equal_uncompiled_ones(name):
    check_twins(name, N_UPDATES)


@pytest.mark.parametrize("name", slow_unless(TRACED_CASES, CASES))
def test_traced_updates_equal_uncompiled_ones(name, graphs):
    check_twins(name, n_updates=6)


@pytest.mark.parametrize("name", TRACED_CASES)
def test_the_packages_own_code_is_no_obstacle_to_auto(name):
    env, kwargs = TRACED_CASES[name]()
    obstacle = switch.Snapshot(tiny_model(env, **kwargs).assemble_learner(), is_forced=False).obstacle
    assert obstacle.startswith("convolutions take most of its time") if name == "zoo-drq" else obstacle is None


@needs_compiler
@pytest.mark.slow
def test_bf16_is_compiled_as_bf16(monkeypatch):
    """Rounding to 8 bits is coarse, and fusing skips some of it. Any CPU can emulate bf16."""
    monkeypatch.setattr(arguments, "supports_bf16", lambda device: True)
    compiled, plain, exact = (
        state(tiny_model(compile=compile, precision=precision).learn(17))["gradients"][0]
        for compile, precision in [(True, "bf16"), (False, "bf16"), (False, "float32")]
    )
    assert (compiled - plain).norm() < 0.02 * plain.norm()
    assert (compiled - exact).norm() > 1e-4 * exact.norm()


@pytest.mark.parametrize("divergence_correction", [False, True])
def test_compose_runs_on_the_traced_update(divergence_correction, graphs):
    parents = [tiny_model(algorithm=algorithm, n_steps=1, gamma=0.99).learn(20) for algorithm in (SQL, SAC)]
    compiled, plain = (
        compose(parents, gradient_steps=6, divergence_correction=divergence_correction, seed=0, compile=compile)
        for compile in (True, False)
    )
    assert len(graphs) == 1
    th.testing.assert_close(state(compiled), state(plain), rtol=1e-3, atol=2e-5)
