"""A compiled update gathers its own batch from a buffer of any size."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent.buffers.selection import ArraySource, Selection
from sb3_maxent.compiling.tracing import flatten
from tests.buffers.test_array_source import SPACES
from tests.compiling.twins import assert_alike, go_on, needs_compiler, started
from tests.saving.runs import tiny_model
from tests.tasks import SpacesEnv, box

pytestmark = pytest.mark.filterwarnings("error:.*uncompiled")


def trained(compile, name="box", n_envs=1, **kwargs):
    """Its buffer has wrapped around, and holds terminations beside time limits."""
    env = make_vec_env(lambda: TimeLimit(SpacesEnv(*SPACES[name]), 4), n_envs)
    policy = "MultiInputPolicy" if name == "dict" else "MlpPolicy"
    model = tiny_model(env, policy=policy, compile=compile, learning_starts=1000, batch_size=32, **kwargs)
    buffer = model.learn(model.buffer_size + 7 * n_envs).replay_buffer
    buffer.timeouts[::3] = 0
    buffer.rewards[:] = np.random.default_rng(0).normal(size=buffer.rewards.shape)
    for _ in range(3):
        model.train(2, 32)
        buffer.pos = (buffer.pos + 5) % buffer.buffer_size
    assert model.is_compiled == compile
    return model


@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize("name", SPACES)
def test_traced_updates_read_the_batches_of_plain_ones(name, n_steps, graphs, monkeypatch):
    settings = dict(name=name, n_envs=3, buffer_size=45, n_steps=n_steps, gamma=0.5)
    traced, plain = (trained(compile, **settings) for compile in (True, False))
    assert_alike(traced, plain)
    monkeypatch.setattr(Selection, "gather", None)
    traced.train(1, 32)


def test_one_graph_serves_any_size_any_number_of_envs_and_any_discount(graphs):
    trained(True, buffer_size=30, n_steps=2)
    trained(True, buffer_size=90, n_steps=2, n_envs=3, gamma=0.5)
    assert len(graphs) == 2 and len(set(graphs)) == 1


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("name", ["float64", "dict"])
def test_a_library_reads_rows_beyond_those_that_it_was_built_and_checked_with(name):
    for buffer_size, n_envs in [(900, 3), (21, 1)]:
        settings = dict(name=name, buffer_size=buffer_size, n_envs=n_envs, n_steps=3, gamma=0.5)
        assert_alike(*(trained(compile, **settings) for compile in (True, False)))


def test_no_row_beyond_the_buffer_is_read():
    model = trained(False, buffer_size=30)
    excerpt = model._make_sources()["critic"].select(4).excerpt(8, 2)
    batch = excerpt._replace(rows=excerpt.rows + 1000).gather()
    assert th.equal(batch.observations, excerpt.arrays[0][-1].expand(4, -1))


def test_a_large_buffer_is_not_copied():
    model, tensors = tiny_model(buffer_size=10**6).learn(17), []
    flatten(model._make_sources()["critic"].select(8), tensors)
    assert np.shares_memory(tensors[0].numpy(), model.replay_buffer.observations)


@pytest.mark.parametrize(
    "change", [lambda old: old + 1, lambda old: np.repeat(old + 1, 2, 0)[::2], lambda old: np.float16(old)]
)
def test_an_array_that_was_replaced_is_read(change, graphs):
    traced, plain = started(True), started(False)
    for model in (traced, plain):
        model.replay_buffer.rewards = change(model.replay_buffer.rewards)
    assert_alike(go_on(traced), go_on(plain))
    assert traced.is_compiled


def test_time_limits_may_be_stored_as_flags(graphs):
    model = started(True)
    model.replay_buffer.timeouts = model.replay_buffer.timeouts.astype(bool)
    assert go_on(model).is_compiled


def test_a_part_of_the_observation_may_be_empty(graphs):
    space = spaces.Dict(full=box(2), empty=box(0))
    assert_alike(*(started(compile, env=SpacesEnv(space, box(1)), policy="MultiInputPolicy") for compile in (True, False)))


def test_a_schedule_of_n_steps_stays_compiled(graphs):
    model = started(True, n_steps=12)
    for model.n_steps in range(11, 0, -1):
        assert go_on(model, 1).is_compiled


def test_a_draw_of_the_users_is_called(monkeypatch):
    monkeypatch.setattr(ArraySource, "draw", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        started(False)
