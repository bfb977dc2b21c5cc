"""SB3 gives one learning rate to all optimizers. The critics and added networks may then get their own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stable_baselines3.common.utils import update_learning_rate

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


def apply_own_rates(model: MaxEntAlgorithm, progress_remaining: float) -> None:
    """Set the rates that differ from ``learning_rate``, for this point of the run."""
    if (rate := model.critic_learning_rate) is not None:
        update_learning_rate(model.critic.optimizer, float(rate(progress_remaining) if callable(rate) else rate))
    apply_rate_factors(model, model.lr_schedule(progress_remaining))


def apply_rate_factors(model: MaxEntAlgorithm, learning_rate: float) -> None:
    """Give each added network its multiple of this rate."""
    for name, factor in model._added_networks.items():
        if factor != 1:
            update_learning_rate(getattr(model, name).optimizer, factor * learning_rate)
