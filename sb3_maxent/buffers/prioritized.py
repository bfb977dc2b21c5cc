"""Prioritized experience replay (Schaul et al., 2016)."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import ReplayBufferSamples, TensorDict
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent.buffers.chained import ChainedReplayBuffer
from sb3_maxent.buffers.containers import SumTree
from sb3_maxent.checks import check_number


class PrioritizedSamples(NamedTuple):
    """SB3's sample fields, the importance ``weights`` (B, 1), and the ``indices`` (B,) for ``update_priorities``."""

    observations: th.Tensor | TensorDict
    actions: th.Tensor
    next_observations: th.Tensor | TensorDict
    dones: th.Tensor
    rewards: th.Tensor
    discounts: th.Tensor | None
    weights: th.Tensor
    indices: np.ndarray


class PrioritizedReplayBuffer(ChainedReplayBuffer):
    """
    Draws each transition in proportion to its priority, ``(|TD error| + priority_epsilon) ** priority_exponent``.
    A new transition has the largest priority seen so far. Other arguments are those of ``ChainedReplayBuffer``.

    :param priority_exponent: From 0 (uniform) to 1 (proportional to the error)
    :param initial_beta: Exponent of the importance weights at the start; ``anneal`` raises it to 1, which removes the bias
    :param priority_epsilon: Keeps a transition without error from never being drawn again
    """

    def __init__(
        self,
        *args: Any,
        priority_exponent: float = 0.6,
        initial_beta: float = 0.4,
        priority_epsilon: float = 1e-6,
        **kwargs: Any,
    ) -> None:
        self.priority_exponent = check_number("priority_exponent", priority_exponent, 0, 1)
        self.initial_beta = check_number("initial_beta", initial_beta, 0, 1)
        self.priority_epsilon = check_number("priority_epsilon", priority_epsilon, 0, ends="()")
        super().__init__(*args, **kwargs)
        self.reset()

    def reset(self) -> None:
        """Forget all transitions and their priorities."""
        super().reset()
        self.priorities = SumTree(self.buffer_size * self.n_envs)
        self.max_priority = 1.0
        self.beta = self.initial_beta

    def add(self, *args: Any, **kwargs: Any) -> None:
        """Store one transition per env, with the largest priority seen so far."""
        indices = self.flat_indices(self.pos, self.pos + 1)[0]
        super().add(*args, **kwargs)
        self.priorities[indices] = self.max_priority

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> PrioritizedSamples:  # type: ignore[override]
        """
        Draw one transition from each of ``batch_size`` equal shares of the total priority.

        :param batch_size: Number of transitions
        :param env: The wrapper that normalizes observations and rewards, if any
        """
        if self.size() == 0:
            raise ValueError("The replay buffer is empty: add transitions before sampling.")
        targets = (np.arange(batch_size) + np.random.random(batch_size)) * (self.priorities.total / batch_size)
        # Rounding can carry a target past the last stored transition.
        indices = np.minimum(self.priorities.search(targets), self.size() * self.n_envs - 1)
        priorities = self.priorities[indices]
        weights = (priorities.min() / priorities) ** self.beta  # (N P) ** -beta, over its maximum in the batch
        rows, envs = np.divmod(indices, self.n_envs)
        samples = self._gather(rows, envs, env)
        return PrioritizedSamples(**samples._asdict(), weights=self.to_torch(weights[:, None], copy=False), indices=indices)

    def sample_uniform(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        """Draw transitions without regard to priorities, as an actor needs them."""
        return super().sample(batch_size, env)

    def update_priorities(self, indices: np.ndarray, td_errors: np.ndarray) -> None:
        """
        Set the priorities of sampled transitions. A non-finite error changes nothing, so the buffer outlives a divergence.

        :param indices: The samples' ``indices``
        :param td_errors: One error per index, of either sign
        """
        errors = np.abs(td_errors, dtype=np.float64).reshape(len(indices))
        is_finite = np.isfinite(errors)
        priorities = (errors[is_finite] + self.priority_epsilon) ** self.priority_exponent
        self.priorities[indices[is_finite]] = priorities
        self.max_priority = float(priorities.max(initial=self.max_priority))

    def anneal(self, progress_remaining: float) -> None:
        """
        Move the exponent of the importance weights linearly from ``initial_beta`` to 1.

        :param progress_remaining: 1 at the start of training, 0 at its end
        """
        self.beta = 1.0 - (1.0 - self.initial_beta) * min(max(progress_remaining, 0.0), 1.0)
