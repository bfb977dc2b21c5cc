"""Join the steps for which one action is held into one transition."""

from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent.observations import map_parts

TIMEOUT = "TimeLimit.truncated"
ARRAYS = ("obs", "next_obs", "action", "reward", "done")


class HoldCollector(NamedTuple):
    """
    Takes steps as a replay buffer would. A hold ends after ``length`` steps or with its episode, and its rewards are summed.

    Each env has its own rhythm, but a buffer takes one transition from every env at once, so finished holds wait in a queue.

    :param queues: Each env's holds, as plain data that a checkpoint can keep. The last may be unfinished.
    :param length: Steps in a full hold
    """

    queues: list[list[dict[str, Any]]]
    length: int

    def add(
        self, obs: Any, next_obs: Any, action: np.ndarray, reward: np.ndarray, done: np.ndarray, infos: list[dict]
    ) -> None:
        for env, queue in enumerate(self.queues):
            if not queue or self._is_finished(queue[-1]):
                queue.append({"obs": _row(obs, env), "action": _row(action, env), "reward": 0.0, "steps": 0})
            hold = queue[-1]
            hold["reward"] += float(reward[env])
            hold["steps"] += 1
            hold.update(next_obs=_row(next_obs, env), done=bool(done[env]), timeout=bool(infos[env].get(TIMEOUT, False)))

    def flush(self, buffer: ReplayBuffer) -> None:
        """Move finished holds into the buffer, as far as every env has one."""
        while all(queue and self._is_finished(queue[0]) for queue in self.queues):
            holds = [queue.pop(0) for queue in self.queues]
            obs, next_obs, action, reward, done = (_stack([hold[name] for hold in holds]) for name in ARRAYS)
            buffer.add(obs, next_obs, action, reward, done, [{TIMEOUT: hold["timeout"]} for hold in holds])

    def _is_finished(self, hold: dict[str, Any]) -> bool:
        return hold["done"] or hold["steps"] >= self.length


def _row(batch: Any, index: int) -> Any:
    return map_parts(lambda part: np.array(part[index]), batch)


def _stack(rows: list[Any]) -> Any:
    return map_parts(lambda *entries: np.stack(entries), *rows)
