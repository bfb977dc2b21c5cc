"""A replay buffer that knows which transitions follow each other: compact storage and n-step returns both rest on that."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent.buffers.containers import SparseArray
from sb3_maxent.checks import check_count
from sb3_maxent.observations import Observation, map_parts, parts, subspaces
from sb3_maxent.saving.migrations import migrate

# A key of the first env's info: all envs were reset before this step, though they may show what they showed before.
AFTER_RESET = "sb3_maxent.after_reset"
# A key of an env's info: whether its action was not the policy's.
IS_OFF_POLICY = "sb3_maxent.is_off_policy"


class ChainedReplayBuffer(NStepReplayBuffer):
    """
    Replay buffer with optional compact storage and n-step returns, for plain and ``Dict`` observations.

    A transition *continues* the previous one of its env if that one did not end an episode and ended on exactly the
    observation that this one starts from. So an env that is reset without a ``done`` breaks the chain too. A return of several
    steps also stops in front of an action that is marked as not the policy's (Watkins, 1989).

    :param buffer_size: Max number of transitions in the buffer
    :param observation_space: Observation space
    :param action_space: Action space
    :param device: PyTorch device
    :param n_envs: Number of parallel environments
    :param optimize_memory_usage: Store each observation once. The samples do not change.
    :param handle_timeout_termination: Bootstrap at time limits instead of treating them as terminal
    :param n_steps: Number of rewards that a sample sums, unless its chain ends earlier
    :param gamma: Discount factor of that sum
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: int = 1,
        gamma: float = 0.99,
    ) -> None:
        # The constructors in between can allocate neither Dict observations nor compact ones with time limits.
        BaseBuffer.__init__(self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps = check_count("n_steps", n_steps)
        self.gamma = gamma

        ring = (self.buffer_size, n_envs)
        self.observations = self._allocate_observations(ring)
        self.actions = np.zeros((*ring, self.action_dim), self._maybe_cast_dtype(action_space.dtype))
        self.rewards, self.dones, self.timeouts = (np.zeros(ring, np.float32) for _ in range(3))
        self.continues, self.off_policy = np.zeros(ring, bool), np.zeros(ring, bool)
        self.last_next_observations = self._allocate_observations((n_envs,))
        if optimize_memory_usage:
            # Where a transition starts a chain, the observation on which the previous chain ended. Filing it under
            # the later transition means that no row changes once written, which incremental checkpoints rely on.
            self.final_observations = map_parts(lambda part: SparseArray(part.shape[2:], part.dtype), self.observations)
        else:
            self.next_observations = self._allocate_observations(ring)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrate("chained_buffer", state))

    def _allocate_observations(self, batch_shape: tuple[int, ...]) -> Any:
        space = subspaces(self.observation_space)
        return map_parts(lambda part: np.zeros((*batch_shape, *get_obs_shape(part)), part.dtype), space)

    def flat_indices(self, start: int, stop: int) -> np.ndarray:
        """Return the index ``row * n_envs + env`` of each transition in the rows [start, stop), with shape (rows, n_envs)."""
        return np.arange(start * self.n_envs, stop * self.n_envs).reshape(-1, self.n_envs)

    def add(
        self,
        obs: Observation,
        next_obs: Observation,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        """Store one transition per env."""
        row = self.pos
        _copy(map_parts(lambda part: part[row], self.observations), obs)
        self._link_to_previous(row, may_continue=not (infos and infos[0].get(AFTER_RESET)))
        _copy(self.last_next_observations, next_obs)
        if not self.optimize_memory_usage:
            _copy(map_parts(lambda part: part[row], self.next_observations), next_obs)

        _copy(self.actions[row], action)
        self.rewards[row] = reward
        self.dones[row] = done
        self.off_policy[row] = [info.get(IS_OFF_POLICY, False) for info in infos] or False
        if self.handle_timeout_termination:
            self.timeouts[row] = [info.get("TimeLimit.truncated", False) for info in infos]
        self.pos = (row + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def _link_to_previous(self, row: int, may_continue: bool) -> None:
        continues = (self.dones[row - 1] == 0) & (may_continue and self.size() > 0)
        for stored, last in zip(parts(self.observations), parts(self.last_next_observations), strict=True):
            # Both sides are stored values, so they went through the same cast.
            continues &= (stored[row] == last).reshape(self.n_envs, -1).all(axis=1)
        self.continues[row] = continues

        if self.optimize_memory_usage:
            indices = self.flat_indices(row, row + 1)[0]
            for finals, last in zip(parts(self.final_observations), parts(self.last_next_observations), strict=True):
                del finals[indices]
                finals[indices[~continues]] = last[~continues]

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        """
        Draw transitions uniformly, with the same random numbers as SB3's plain buffer.

        :param batch_size: Number of transitions
        :param env: The wrapper that normalizes observations and rewards, if any
        """
        return BaseBuffer.sample(self, batch_size, env)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> ReplayBufferSamples:
        return self._gather(batch_inds, np.random.randint(0, self.n_envs, size=len(batch_inds)), env)

    def _gather(self, rows: np.ndarray, envs: np.ndarray, env: VecNormalize | None) -> Any:
        observations, actions, next_observations, rewards, terminated, discounts = gather(self, rows, envs, env)

        def to_tensors(arrays: Observation) -> Any:
            return map_parts(lambda part: self.to_torch(part, copy=False), arrays)  # indexing has copied them already

        samples_class = DictReplayBufferSamples if isinstance(observations, dict) else ReplayBufferSamples
        return samples_class(
            observations=to_tensors(self._normalize_obs(observations, env)),
            actions=to_tensors(actions),
            next_observations=to_tensors(self._normalize_obs(next_observations, env)),
            dones=to_tensors(terminated[:, None]),
            rewards=to_tensors((self._normalize_reward(rewards, env) if discounts is None else rewards)[:, None]),
            discounts=None if discounts is None else to_tensors(discounts[:, None]),
        )

    def n_step_returns(self, rows: Any, envs: Any, env: VecNormalize | None) -> tuple[Any, Any, Any]:
        """Return each chain's last row, its discounted sum of rewards and the discount of what follows, all (B,)."""
        xp: Any = th if isinstance(rows, th.Tensor) else np  # A compiled update traces this.
        steps = xp.arange(self.n_steps)[:, None]
        window = (rows + steps) % self.buffer_size  # (n_steps, B)
        is_cut = ~take(self.continues, window, envs) | take(self.off_policy, window, envs)
        is_beyond = (steps > 0) & (is_cut | (window == self.pos))
        lengths = xp.amin(xp.where(is_beyond, steps, self.n_steps), 0)
        rewards = self._normalize_reward(take(self.rewards, window, envs), env)
        returns = xp.where(steps < lengths, self.gamma**steps * rewards, 0).sum(0)
        return (rows + lengths - 1) % self.buffer_size, returns, self.gamma**lengths

    def next_observations_at(self, rows: np.ndarray, envs: np.ndarray) -> Observation:
        if not self.optimize_memory_usage:
            return take(self.next_observations, rows, envs)

        next_rows = (rows + 1) % self.buffer_size
        is_newest = next_rows == self.pos
        is_final = ~(self.continues[next_rows, envs] | is_newest)
        final_indices = next_rows[is_final] * self.n_envs + envs[is_final]

        def pick(stored: np.ndarray, finals: SparseArray, last: np.ndarray) -> np.ndarray:
            batch = stored[next_rows, envs]
            batch[is_final] = finals[final_indices]
            batch[is_newest] = last[envs[is_newest]]
            return batch

        return map_parts(pick, self.observations, self.final_observations, self.last_next_observations)

    def to_torch(self, array: np.ndarray, copy: bool = True) -> th.Tensor:
        """Convert an array to a tensor. float64 becomes float32 before it reaches the device, as Apple GPUs lack it."""
        return super().to_torch(array.astype(np.float32) if array.dtype == np.float64 else array, copy)


def with_off_policy(infos: list[dict[str, Any]], flags: np.ndarray) -> list[dict[str, Any]]:
    """Copies of the envs' infos, which tell a chained buffer's ``add`` whose actions were not the policy's."""
    return [info | {IS_OFF_POLICY: flag} for info, flag in zip(infos, flags, strict=True)]


def gather(buffer: Any, rows: np.ndarray, envs: np.ndarray, env: VecNormalize | None = None) -> tuple[Any, ...]:
    """
    Transitions of a chained buffer, or of one of SB3's plain ones.

    :param env: The wrapper that normalizes rewards before several are summed, if any
    :return: Observations, actions, next observations, rewards, terminations, and the discounts of n-step returns or None
    """
    is_chained = isinstance(buffer, ChainedReplayBuffer)
    if is_chained and buffer.n_steps > 1:
        last_rows, rewards, discounts = buffer.n_step_returns(rows, envs, env)
    else:
        last_rows, rewards, discounts = rows, take(buffer.rewards, rows, envs), None
    following = buffer.next_observations_at(last_rows, envs) if is_chained else take(buffer.next_observations, rows, envs)
    observations, actions = take(buffer.observations, rows, envs), take(buffer.actions, rows, envs)
    return observations, actions, following, rewards, terminations(buffer, last_rows, envs), discounts


def take(array: Any, rows: np.ndarray, envs: np.ndarray) -> Any:
    """``array[rows, envs]``, or that of each in a dictionary. With one index, NumPy copies several times as fast."""
    if isinstance(array, dict):
        return {key: take(part, rows, envs) for key, part in array.items()}
    if type(array) is not np.ndarray or not array.flags.c_contiguous:
        return array[rows, envs]
    n_rows, n_envs, *shape = array.shape
    return array.reshape(n_rows * n_envs, *shape).take(rows if n_envs == 1 else rows * n_envs + envs, axis=0)


def terminations(buffer: ReplayBuffer, rows: np.ndarray, envs: np.ndarray) -> np.ndarray:
    """1 for those of the transitions that ended in a terminal state, and 0 for the others, also at a time limit."""
    return take(buffer.dones, rows, envs) * (1 - take(buffer.timeouts, rows, envs))


def _copy(destination: Observation, source: Observation) -> None:
    def copy_part(into: np.ndarray, values: np.ndarray) -> None:
        into[:] = np.asarray(values).reshape(into.shape)  # discrete values and matrix actions are stored as vectors

    map_parts(copy_part, destination, source)
