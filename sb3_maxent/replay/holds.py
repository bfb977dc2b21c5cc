"""The replay of a hierarchy, whose transitions last as long as a choice is held."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent.acting.step import Step
from sb3_maxent.observations import map_parts
from sb3_maxent.replay.replay import Replay

ARRAYS = ("obs", "action", "reward", "next_obs", "done")


class HoldReplay(Replay):
    """
    Joins the steps of a hold, which ends after ``length`` of them or with its episode, and sums their rewards.

    Each env has its own rhythm, but a buffer takes one transition from every env at once, so finished holds wait in a queue.

    :param length: Steps in a full hold
    """

    def __init__(self, *args: Any, length: int) -> None:
        super().__init__(*args)
        self.length = length
        #: Each env's holds, as plain data that a checkpoint can keep. The last may be unfinished.
        self.queues: list[list[dict[str, Any]]] = []

    @property
    def step_discount(self) -> float:
        return self.settings.gamma ** (1 / self.length)

    def restart(self) -> None:
        super().restart()
        self.queues = [[] for _ in range(self.settings.n_envs)]

    def store(self, step: Step, buffer: ReplayBuffer) -> None:
        if self.length == 1:
            return super().store(step, buffer)
        for env, (queue, timeout) in enumerate(zip(self.queues, step.truncated, strict=True)):
            if not queue or self._is_finished(queue[-1]):
                queue.append({"obs": _row(step.obs, env), "action": _row(step.action, env), "reward": 0.0, "steps": 0})
            hold = queue[-1]
            hold["reward"] += float(step.reward[env])
            hold["steps"] += 1
            hold.update(next_obs=_row(step.next_obs, env), done=bool(step.done[env]), timeout=bool(timeout))
        while all(queue and self._is_finished(queue[0]) for queue in self.queues):
            holds = [queue.pop(0) for queue in self.queues]
            joined = {name: map_parts(lambda *rows: np.stack(rows), *(hold[name] for hold in holds)) for name in ARRAYS}
            super().store(step._replace(**joined, infos=[{"TimeLimit.truncated": hold["timeout"]} for hold in holds]), buffer)

    def _is_finished(self, hold: dict[str, Any]) -> bool:
        return hold["done"] or hold["steps"] >= self.length


def _row(batch: Any, index: int) -> Any:
    return map_parts(lambda part: np.array(part[index]), batch)
