"""Errors that callers may want to catch, and the wording that input checks share."""

from collections.abc import Iterable
from difflib import get_close_matches

DIVERGENCE_ADVICE = "Training diverged. Lower learning_rate, or rescale with reward_scale and normalize_observations."


class NonFiniteError(ValueError):
    """
    Training met a NaN or an infinity. It is a ``ValueError`` so that the Zoo prunes the trial and a study goes on.

    :param quantity: What was not finite, such as ``"reward"`` or ``"critic_loss"``
    :param step: The environment step at which it was seen
    :param advice: What to try
    """

    def __init__(self, quantity: str, step: int, advice: str = "") -> None:
        super().__init__(quantity, step, advice)
        self.quantity = quantity
        self.step = step
        self.advice = advice

    def __str__(self) -> str:
        return f"Non-finite {self.quantity} at step {self.step}. {self.advice}".strip()


class ParameterMismatchError(ValueError, RuntimeError):
    """Saved weights do not fit the networks. Programs written for SB3 expect a ``RuntimeError`` here."""


class CompilationError(RuntimeError):
    """``compile=True`` was given, but there is no C++ compiler, or compiling failed."""


class NotAnImageError(ValueError, AssertionError):
    """``CnnPolicy`` got other observations than images. Programs written for SB3 expect an ``AssertionError`` here."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence with the known name nearest to ``name``, or with all of them if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from {', '.join(sorted(by_lower_case.values()))}."
