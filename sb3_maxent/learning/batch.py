"""What an update reads, and what its parts return."""

from typing import Any, NamedTuple

import torch as th

from sb3_maxent.observations import map_rows, n_rows

PyTorchObs = th.Tensor | dict[str, th.Tensor]
# Scalars to log under train/, kept as tensors so that computing them never waits for a GPU.
Metrics = dict[str, th.Tensor]
# A Python number in an uncompiled update, and a tensor without axes in a traced one. So never branch on it.
Number = Any

NOTHING = th.empty(0)
# The context's key for the discounted returns (L,) of the L logged transitions with which a batch begins, if it has any.
# They are NaN unless the algorithm asks for them.
RETURNS = "returns"


class Batch(NamedTuple):
    """
    Transitions, ready for the losses. A batch for the actor alone needs only observations.

    :param observations: B observations. For a recurrent policy they are ``Windowed``.
    :param actions: Coded actions, (B, 1, A)
    :param next_observations: The observations that the targets bootstrap from
    :param rewards: Rewards before ``reward_scale``, (B,)
    :param discounts: The factor on the next value, zero after a termination, (B,)
    :param weights: The factor on each transition's loss, (B,), or None for 1
    :param context: Further tensors, or dictionaries of them, that a source passes to a part
    """

    observations: PyTorchObs
    actions: th.Tensor = NOTHING
    next_observations: PyTorchObs = NOTHING
    rewards: th.Tensor = NOTHING
    discounts: th.Tensor = NOTHING
    weights: th.Tensor | None = None
    context: dict[str, Any] = {}  # noqa: RUF012 (never written to)

    def backup(self, next_values: th.Tensor, reward_scale: Number) -> th.Tensor:
        """reward_scale · r + γ V(s'), (B,)."""
        return th.addcmul(self.rewards * reward_scale, self.discounts, next_values)


class Scalars(NamedTuple):
    """
    The numbers that may differ between updates or runs without a new compilation, as learning rates and discounts may.

    :param reward_scale: Factor on all rewards
    :param tau: Share by which the targets move towards the online networks
    :param target_entropy: What a learned temperature aims at
    """

    reward_scale: Number
    tau: Number
    target_entropy: Number


class Loss(NamedTuple):
    """
    A scalar for the Learner to minimize.

    :param name: The value is logged as ``train/NAME_loss``
    :param optimizer: The optimizer whose weights follow its gradient. No other weights do.
    :param value: The scalar
    :param metrics: What else to log
    """

    name: str
    optimizer: th.optim.Optimizer
    value: th.Tensor
    metrics: Metrics = {}  # noqa: RUF012 (never written to)

    def plus(self, term: th.Tensor, metrics: Metrics) -> "Loss":
        return self._replace(value=self.value + term, metrics=self.metrics | metrics)


def add_missing(metrics: Metrics, others: Metrics) -> None:
    """Add those of the others whose names ``metrics`` does not have yet."""
    for name, value in others.items():
        metrics.setdefault(name, value)


def logged_part(batch: Batch) -> Batch:
    """The batch's transitions that come from a dataset."""
    n_logged = len(batch.context[RETURNS])
    return Batch(*(map_rows(lambda part: part[:n_logged], field) for field in batch[:5]), context=batch.context)  # type: ignore[misc]


def logged_share(batch: Batch) -> float:
    """The share of the batch that comes from a dataset. A mean over those transitions counts this much in a loss."""
    return len(batch.context[RETURNS]) / len(batch.rewards)


def subsample(obs: Any, n: int | None) -> Any:
    """At most ``n`` evenly spaced rows. The first ``n`` would not do: hindsight replay puts all relabelled goals last."""
    if n is None or n >= n_rows(obs):
        return obs
    return map_rows(lambda part: part[th.arange(n, device=part.device) * len(part) // n], obs)
