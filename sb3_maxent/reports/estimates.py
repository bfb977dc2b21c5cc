"""Statistics over seeds, with an interval where there are enough of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from sb3_maxent.reports.curves import Curve

N_RESAMPLES = 5000
# With three seeds the "95%" interval is just their range, which misses the true mean one time in four.
FEWEST_SEEDS = 5
MOST_CURVE_POINTS = 200


@dataclass(frozen=True)
class Estimate:
    """
    A statistic and its 95% interval, which is NaN with fewer than ``FEWEST_SEEDS`` seeds.

    :param points: What it was computed from, (..., seeds)
    """

    value: Any
    low: Any
    high: Any
    points: np.ndarray

    @property
    def has_interval(self) -> bool:
        return not np.isnan(self.low).all()


def bootstrap(strata: Sequence[np.ndarray], statistic: Callable[..., np.ndarray]) -> Estimate:
    """
    Return a statistic of pooled samples, with its percentile interval. Equal data gives equal intervals.

    :param strata: Arrays (..., seeds), each of which is resampled by itself
    :param statistic: Takes an array and an ``axis``
    """

    def pooled(*samples: np.ndarray, axis: int) -> np.ndarray:
        return statistic(np.concatenate(samples, axis=axis), axis=axis)

    value, points = pooled(*strata, axis=-1), np.concatenate(strata, axis=-1)
    if min(stratum.shape[-1] for stratum in strata) < FEWEST_SEEDS:
        return Estimate(value, value * np.nan, value * np.nan, points)
    rng = np.random.default_rng(0)
    result = stats.bootstrap(strata, pooled, n_resamples=N_RESAMPLES, batch=500, axis=-1, method="percentile", rng=rng)
    return Estimate(value, result.confidence_interval.low, result.confidence_interval.high, points)


def interquartile_mean(values: np.ndarray, axis: int) -> np.ndarray:
    return stats.trim_mean(values, 0.25, axis=axis)


class MeanCurve(NamedTuple):
    """The steps that all seeds cover (N,), each seed's wall time at them (N, seeds), and the mean value (N,)."""

    steps: np.ndarray
    seconds: np.ndarray
    mean: Estimate


@dataclass(frozen=True)
class Curves:
    """
    One quantity, in runs that differ only in their seed.

    :param counted: The curves of the runs that count
    :param left_out: Those of the others, which are drawn but never averaged
    """

    counted: list[Curve] = field(default_factory=list)
    left_out: list[Curve] = field(default_factory=list)

    @property
    def drawn(self) -> list[Curve]:
        return self.counted + self.left_out

    @property
    def last_values(self) -> np.ndarray:
        return np.array([curve.returns[-1] for curve in self.counted])

    @cached_property
    def final(self) -> Estimate | None:
        """The mean of the last values, if a run counts."""
        return bootstrap([self.last_values], np.mean) if self.counted else None

    @cached_property
    def mean_curve(self) -> MeanCurve:
        end = min(curve.steps[-1] for curve in self.counted)
        start = min(max(curve.steps[0] for curve in self.counted), end)
        steps = np.unique(np.concatenate([curve.steps for curve in self.counted]).clip(start, end))
        steps = steps if len(steps) <= MOST_CURVE_POINTS else np.linspace(start, end, MOST_CURVE_POINTS)
        seconds = np.stack([np.interp(steps, curve.steps, curve.seconds) for curve in self.counted], axis=-1)
        values = np.stack([np.interp(steps, curve.steps, curve.returns) for curve in self.counted], axis=-1)
        return MeanCurve(steps, seconds, bootstrap([values], np.mean))
