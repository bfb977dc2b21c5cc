import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent.acting.step import Step
from sb3_maxent.replay.holds import HoldReplay
from sb3_maxent.replay.storage import Contents
from sb3_maxent.settings import Settings
from tests.tasks import box


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 4), st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=30))
def test_every_step_lands_in_one_hold_and_no_hold_crosses_an_episode(length, dones):
    settings = Settings(**dict.fromkeys(Settings._fields))._replace(n_envs=2)
    holds = HoldReplay(settings, Contents(box(1), box(1), None, None, False, False, False), length=length)
    buffer = ReplayBuffer(100, box(1), box(1), "cpu", n_envs=2)
    holds.restart()
    for step, done in enumerate(dones):
        now = np.full((2, 1), step, np.float32)
        holds.add(Step(now, now, np.ones(2), now + 1, np.array(done), [{}, {}], np.ones(2), {}), buffer)
    for env, queue in enumerate(holds.queues):
        starts, ends = (array[: buffer.pos, env, 0].astype(int) for array in (buffer.observations, buffer.next_observations))
        assert starts.tolist() == [0, *ends][: len(starts)] == buffer.actions[: buffer.pos, env, 0].tolist()
        assert buffer.rewards[: buffer.pos, env].tolist() == (ends - starts).tolist()
        assert buffer.rewards[:, env].sum() + sum(hold["reward"] for hold in queue) == len(dones)
        for start, end, done in zip(starts, ends, buffer.dones[:, env], strict=False):
            assert [step[env] for step in dones[start:end]] == [False] * (end - start - 1) + [done]
            assert end - start == length or (done and end - start < length)
    assert min(len(queue) for queue in holds.queues) <= 1
