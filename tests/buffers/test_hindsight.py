import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from stable_baselines3 import HerReplayBuffer

from sb3_maxent.buffers import HindsightReplayBuffer, can_sample
from sb3_maxent.buffers.state import read_bookkeeping, read_rows, write_bookkeeping, write_rows
from tests.buffers.streams import GOALS, GoalRewards, Stream, assert_identical, episodes, quick, seeded_sample

OURS = dict(buffer_class=HindsightReplayBuffer, env=GoalRewards())


@st.composite
def short_episodes(draw):
    """Episodes of up to 5 steps, in a ring of at least 6 rows."""
    n_steps, columns = draw(st.integers(5, 30)), []
    for _ in range(draw(st.integers(1, 3))):
        lengths = draw(st.lists(st.integers(1, 5), min_size=n_steps, max_size=n_steps))
        columns.append([event for length in lengths for event in ["step"] * (length - 1) + ["time limit"]][:n_steps])
    return Stream(GOALS, draw(st.integers(6, 12)), list(zip(*columns, strict=True)))


def transitions(samples):
    """Each sample as a row: its action, which no other transition has, its goal and its reward."""
    return np.hstack([samples.actions, samples.observations["desired_goal"], samples.rewards])


@quick
@given(short_episodes())
def test_draws_the_transitions_of_finished_episodes_uniformly(stream):
    buffer = stream.buffer(**OURS)
    if not can_sample(buffer):
        with pytest.raises(RuntimeError, match="first episode"):
            buffer.sample(4)
        return
    finished = buffer.ep_length > 0
    stored = np.hstack(
        [buffer.actions[finished], buffer.observations["desired_goal"][finished], buffer.rewards[finished, None]]
    )
    np.random.seed(0)
    drawn, counts = np.unique(transitions(buffer.sample_pursued(200 * len(stored))), axis=0, return_counts=True)
    np.testing.assert_array_equal(drawn, np.unique(stored, axis=0))
    np.testing.assert_allclose(counts, 200, atol=70)


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_samples_have_the_distribution_of_sb3s(strategy):
    stream = Stream(GOALS, 7, episodes(3, 4, n_envs=2)[:-1])  # the ring has wrapped, and two episodes are under way
    np.random.seed(0)
    results = []
    for buffer_class in (HindsightReplayBuffer, HerReplayBuffer):
        options = dict(goal_selection_strategy=strategy, n_sampled_goal=3, copy_info_dict=True)
        buffer = stream.buffer(buffer_class=buffer_class, env=GoalRewards(), buffer_kwargs=options)
        results.append(np.unique(transitions(buffer.sample(12_000)), axis=0, return_counts=True))
    (ours, our_counts), (theirs, their_counts) = results
    np.testing.assert_array_equal(ours, theirs)
    assert (abs(our_counts - their_counts) < 4 * np.sqrt(our_counts + their_counts)).all()


@quick
@given(short_episodes(), st.sampled_from([0.5, 1.0]))
def test_a_share_is_drawn_by_how_far_the_achieved_goal_still_moves(stream, share):
    buffer = stream.buffer(**OURS, buffer_kwargs=dict(motion_share=share))
    assume(can_sample(buffer))
    motions, last_goals = {}, np.zeros((stream.n_envs, 2))  # by action, from the stream and not from the buffer
    for step in reversed(stream.steps):
        last_goals[step["done"]] = step["next_obs"]["achieved_goal"][step["done"]]
        motions.update(zip(step["action"][:, 0], np.hypot(*(last_goals - step["obs"]["achieved_goal"]).T), strict=True))
    stored = buffer.actions[buffer.ep_length > 0][:, 0]
    motion = np.array([motions[action] for action in stored])
    np.random.seed(0)
    drawn = buffer.sample(10_000).actions[:, :1].numpy()
    expected = share * motion / motion.sum() + (1 - share) / len(stored)
    np.testing.assert_allclose((drawn == stored).mean(0), expected, atol=0.02)


def test_goals_that_never_move_are_drawn_uniformly():
    buffer = Stream(GOALS, 8, episodes(2, 2)).buffer(**OURS, buffer_kwargs=dict(motion_share=1.0))
    buffer.observations["achieved_goal"][:] = buffer.next_observations["achieved_goal"][:] = 0.5
    np.random.seed(0)
    np.testing.assert_allclose(np.unique(buffer.sample(4000).actions[:, 0], return_counts=True)[1], [1000] * 4, atol=100)


@pytest.mark.parametrize("options, message", [(dict(motion_share=1.5), "motion_share"), (dict(motion=0.5), "'motion'")])
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Stream(GOALS, 8, episodes(2, 2)).buffer(**OURS, buffer_kwargs=options)


def test_shuffling_keeps_each_transition_whole():
    buffer = Stream(GOALS, 20, episodes(3, 4)).buffer(**OURS)
    samples = []
    for sample in (buffer.sample, buffer.sample_shuffled):
        np.random.seed(0)
        samples.append(transitions(sample(50)).tolist())
    assert samples[0] != samples[1]
    assert sorted(samples[0]) == sorted(samples[1])


def test_one_finished_step_is_found_among_long_episodes():
    buffer = Stream(GOALS, 200, [["terminate", "step"]] + [["step", "step"]] * 150).buffer(**OURS)
    np.testing.assert_array_equal(buffer.sample(16).actions, np.tile(buffer.actions[0, 0], (16, 1)))


def test_without_hindsight_no_reward_is_recomputed():
    buffer = Stream(GOALS, 8, episodes(3, 2)).buffer(**OURS, buffer_kwargs=dict(n_sampled_goal=0))
    buffer.env = None
    assert np.isin(buffer.sample(8).rewards, buffer.rewards).all()


def test_a_sample_allocates_nothing_that_grows_with_the_buffer():
    buffer = Stream(GOALS, 100_000, episodes(5, 1)).buffer(**OURS)
    buffer.ep_length[:], buffer.full = 5, True
    buffer.ep_start[:, 0] = np.arange(100_000) // 5 * 5
    buffer.sample(8)
    tracemalloc.start()
    buffer.sample(8)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50_000  # a mask over the rows would take 100,000 bytes


def test_an_episode_that_would_overwrite_itself_is_refused():
    assert can_sample(Stream(GOALS, 5, episodes(4, 3)).buffer(**OURS))
    with pytest.raises(ValueError, match="Raise buffer_size"):
        Stream(GOALS, 5, episodes(5, 1)).buffer(**OURS)


@quick
@given(short_episodes(), st.data())
def test_a_restored_buffer_goes_on_identically(stream, data):
    cut = data.draw(st.integers(1, len(stream.steps)))
    original, restored = stream.feed(stream.empty_buffer(**OURS), stop=cut), stream.empty_buffer(**OURS)
    write_rows(restored, 0, read_rows(original, 0, original.size()))
    write_bookkeeping(restored, read_bookkeeping(original))
    for buffer in (original, restored):
        stream.feed(buffer, start=cut)
    assert can_sample(restored) == can_sample(original)
    if can_sample(original):
        assert_identical(seeded_sample(restored), seeded_sample(original))
