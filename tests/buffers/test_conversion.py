"""Converted transitions are the stream's own, whole and in order."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from sb3_maxent.buffers import make_replay_buffer
from sb3_maxent.buffers.conversion import copy_transitions
from tests.buffers.streams import VECTOR, Stream, assert_identical, episodes, quick, seeded_sample, streams

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")
OPTIONS = st.fixed_dictionaries(dict(compact=st.booleans(), prioritized=st.booleans(), n_steps=st.integers(1, 3)))


@quick
@given(streams(), OPTIONS, OPTIONS, st.integers(1, 30))
def test_a_converted_buffer_equals_one_that_collected_the_newest_steps(stream, saved, wanted, n_rows):
    source = stream.buffer(**saved)
    stream.n_rows = n_rows
    copy_transitions(source, converted := stream.empty_buffer(**wanted))
    direct = stream.feed(stream.empty_buffer(**wanted), start=-min(n_rows, source.size()))
    assert_identical(seeded_sample(converted), seeded_sample(direct))


def true_returns(stream):
    """Each transition's sums of 1 and of 2 rewards, by its first action entry. The second is None where its episode ends."""
    returns = {}
    for step, following, events in zip(stream.steps, [*stream.steps[1:], None], stream.events, strict=True):
        for env, event in enumerate(events):
            first, goes_on = step["reward"][env], event == "step" and following is not None
            returns[step["action"][env, 0]] = [first, *([first + following["reward"][env]] if goes_on else [])]
    return returns


@quick
@given(streams(VECTOR), st.integers(1, 4), st.sampled_from([None, NStepReplayBuffer]))
def test_with_another_number_of_envs_no_return_joins_two_streams(stream, n_envs, buffer_class):
    source, returns = stream.buffer(), true_returns(stream)
    options = dict(buffer_class=buffer_class, buffer_kwargs=dict(n_steps=2), gamma=1.0, device="cpu", n_envs=n_envs)
    copy_transitions(source, target := make_replay_buffer(200, VECTOR, VECTOR, **options))
    assert target.size() == source.size() * source.n_envs // n_envs
    if target.size():
        samples = seeded_sample(target)
        for action, reward in zip(samples["actions"].numpy(), samples["rewards"].numpy(), strict=True):
            assert np.isclose(reward, returns[action[0]], atol=1e-6).any()


def test_the_overwritten_row_of_sb3s_compact_buffer_is_left_out():
    stream = Stream(VECTOR, 4, [["step"]] * 6)
    source = stream.feed(ReplayBuffer(4, VECTOR, VECTOR, "cpu", optimize_memory_usage=True, handle_timeout_termination=False))
    copy_transitions(source, converted := stream.empty_buffer())
    assert_identical(seeded_sample(converted), seeded_sample(stream.feed(stream.empty_buffer(), start=-3)))


def test_what_does_not_fit_is_counted():
    source = Stream(VECTOR, 10, episodes(5, 2)).buffer()
    with pytest.warns(UserWarning, match="10 transitions, the oldest 6 are left out"):
        copy_transitions(source, make_replay_buffer(4, VECTOR, VECTOR))


def test_a_subclass_with_arrays_of_its_own_is_refused():
    source = Stream(VECTOR, 10, episodes(5, 2)).buffer()
    source.costs = np.zeros(10)
    with pytest.raises(ValueError, match=r"buffer_size, and ReplayBuffer\.costs cannot be converted"):
        copy_transitions(source, make_replay_buffer(20, VECTOR, VECTOR))
