"""What collecting hands to replay."""

from typing import Any, NamedTuple

import numpy as np

# The columns of a model that obeys action masks: those of both the step's states, (n_envs, M).
MASKS, NEXT_MASKS = "masks", "next_masks"
# A column that tells which envs' actions were not the policy's, (n_envs,). No return of several steps reaches into those.
OFF_POLICY = "off_policy"


class Step(NamedTuple):
    """
    One step of all envs, in their own units. Each array has a row for each env.

    :param obs: The observations at which the actions were chosen
    :param action: The actions that were executed, in their stored form
    :param reward: The rewards
    :param next_obs: The observations that they led to. Where an episode has ended, that is its last one.
    :param done: Which episodes have ended, by termination or by a time limit
    :param infos: The envs' infos
    :param seen_reward: The rewards as a ``VecNormalize`` has scaled them, if there is one
    :param columns: Further arrays by name, such as the masks or the skills
    :param follows_reset: Whether all envs were reset before this step, where their observations may not show it
    """

    obs: Any
    action: np.ndarray
    reward: np.ndarray
    next_obs: Any
    done: np.ndarray
    infos: list[dict[str, Any]]
    seen_reward: np.ndarray
    columns: dict[str, np.ndarray]
    follows_reset: bool = False

    @property
    def truncated(self) -> np.ndarray:
        """Which episodes a time limit has ended."""
        return np.array([info.get("TimeLimit.truncated", False) for info in self.infos])
