import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_maxent.buffers.containers import SumTree
from tests.buffers.streams import VECTOR, Stream, assert_identical, episodes, quick, seeded_sample

ERRORS = np.array([1.0, -9.0, 9.0, 1.0, 9.0, -1.0, 1.0, 9.0])  # two rows of four envs


def filled_buffer(**settings):
    stream = Stream(VECTOR, 5, episodes(2, 2, n_envs=4))
    buffer = stream.feed(stream.empty_buffer(prioritized=True, buffer_kwargs=settings), stop=2)
    buffer.update_priorities(np.arange(8), ERRORS)
    return buffer, stream


@quick
@given(st.integers(1, 40), st.lists(st.tuples(st.integers(0, 39), st.integers(0, 9)), min_size=1, max_size=60))
def test_sum_tree_agrees_with_a_cumulative_sum(size, updates):
    indices, values = np.array(updates).T
    tree, expected = SumTree(size), np.zeros(size)
    tree[indices % size] = expected[indices % size] = values
    targets = np.arange(0, expected.sum(), 0.5)
    assert tree.total == expected.sum()
    np.testing.assert_array_equal(tree.search(targets), np.searchsorted(expected.cumsum(), targets, side="right"))


def test_priorities_one_and_nine_are_drawn_one_to_nine():
    buffer, stream = filled_buffer(priority_exponent=1)
    samples = seeded_sample(buffer, 4000)
    # Independent draws would miss by about 30; stratified ones cannot miss by more than one.
    np.testing.assert_allclose(np.bincount(samples["indices"]), 100 * np.abs(ERRORS), atol=1)
    actions = np.concatenate([step["action"] for step in stream.steps])
    np.testing.assert_array_equal(samples["actions"], actions[samples["indices"]])


def test_exponent_zero_is_uniform_with_unit_weights():
    samples = seeded_sample(filled_buffer(priority_exponent=0)[0], 800)
    assert np.bincount(samples["indices"]).tolist() == [100] * 8
    assert samples["weights"].tolist() == [[1.0]] * 800


@pytest.mark.parametrize(("progress_remaining", "beta"), [(1.0, 0.4), (0.5, 0.7), (0.0, 1.0), (-0.1, 1.0)])
def test_weights_anneal(progress_remaining, beta):
    buffer, _ = filled_buffer(priority_exponent=0.5, initial_beta=0.4)
    buffer.anneal(progress_remaining)
    samples = seeded_sample(buffer)
    expected = np.where(np.abs(ERRORS[samples["indices"]]) == 9, 3**-beta, 1.0)
    np.testing.assert_allclose(samples["weights"], expected[:, None], rtol=1e-5)


def test_uniform_samples_ignore_priorities():
    buffer, stream = filled_buffer()
    np.random.seed(0)
    assert_identical(buffer.sample_uniform(128)._asdict(), seeded_sample(stream.feed(stream.empty_buffer(), stop=2)))


def test_new_transitions_get_the_largest_priority_ever_seen():
    buffer, stream = filled_buffer(priority_exponent=1, priority_epsilon=0.5)
    buffer.update_priorities(np.arange(8), np.zeros((8, 1)))
    stream.feed(buffer, 2, 3)
    assert buffer.priorities[np.arange(13)].tolist() == [0.5] * 8 + [9.5] * 4 + [0.0]


def test_non_finite_errors_leave_priorities_as_they_were():
    buffer, _ = filled_buffer()
    before = seeded_sample(buffer)
    buffer.update_priorities(np.array([0, 1]), np.array([np.nan, np.inf]))
    assert_identical(seeded_sample(buffer), before)
    assert buffer.max_priority == pytest.approx(9**0.6)


def test_rounding_never_draws_an_empty_slot(monkeypatch):
    buffer, _ = filled_buffer(priority_exponent=0)
    monkeypatch.setattr(np.random, "random", lambda size: np.full(size, np.nextafter(1, 0)))
    assert buffer.sample(64).indices.max() == 7


def test_an_empty_buffer_refuses_to_sample():
    with pytest.raises(ValueError, match="empty"):
        Stream(VECTOR, 5, episodes(1, 1)).empty_buffer(prioritized=True).sample(4)
