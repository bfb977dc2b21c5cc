"""Group runs that differ only in their seed, and estimate what each group achieves. See docs/reports.md."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

from sb3_maxent.runs.results import Curve, Run
from sb3_maxent.runs.settings import Settings, differing_keys

N_RESAMPLES = 5000
MOST_CURVE_POINTS = 200
LENGTH_TOLERANCE = 0.02  # on-policy algorithms overshoot, to the end of a rollout
DATASET_ID_DIGITS = 8


@dataclass(frozen=True)
class Estimate:
    """A statistic and its 95% interval, which is NaN without at least two seeds."""

    value: Any
    low: Any
    high: Any


def bootstrap(strata: Sequence[np.ndarray], statistic: Callable[..., np.ndarray]) -> Estimate:
    """
    Return a statistic of pooled samples, with its percentile interval. Equal data gives equal intervals.

    :param strata: Arrays (..., seeds), each of which is resampled by itself
    :param statistic: Takes an array and an ``axis``
    """

    def pooled(*samples: np.ndarray, axis: int) -> np.ndarray:
        return statistic(np.concatenate(samples, axis=axis), axis=axis)

    value = pooled(*strata, axis=-1)
    if min(stratum.shape[-1] for stratum in strata) < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    rng = np.random.default_rng(0)
    result = stats.bootstrap(strata, pooled, n_resamples=N_RESAMPLES, batch=500, axis=-1, method="percentile", rng=rng)
    return Estimate(value, *result.confidence_interval)


def interquartile_mean(values: np.ndarray, axis: int) -> np.ndarray:
    return stats.trim_mean(values, 0.25, axis=axis)


@dataclass
class Series:
    """
    The runs of one algorithm with one set of settings on one task.

    :param curves: Those of the runs that count
    :param left_out: Those of the others, which are drawn but never averaged
    """

    label: str
    runs: list[Run]
    curves: list[Curve] = field(default_factory=list)
    left_out: list[Curve] = field(default_factory=list)

    @property
    def algo(self) -> str:
        return self.runs[0].algo

    @property
    def counted(self) -> list[Run]:
        return [run for run in self.runs if not run.problem]

    @property
    def final_returns(self) -> np.ndarray:
        return np.array([curve.returns[-1] for curve in self.curves])

    @property
    def online_from(self) -> int | None:
        """The step at which its runs go from offline updates to the environment, if one has got that far."""
        return next((run.offline_updates for run in self.runs if run.offline_updates and run.env_steps), None)

    def mean_curve(self) -> tuple[np.ndarray, np.ndarray, Estimate]:
        """Return the steps that all seeds cover, the mean wall time at each, and the mean return."""
        end = min(curve.steps[-1] for curve in self.curves)
        start = min(max(curve.steps[0] for curve in self.curves), end)
        steps = np.unique(np.concatenate([curve.steps for curve in self.curves]).clip(start, end))
        steps = steps if len(steps) <= MOST_CURVE_POINTS else np.linspace(start, end, MOST_CURVE_POINTS)
        seconds = np.mean([np.interp(steps, curve.steps, curve.seconds) for curve in self.curves], axis=0)
        returns = np.stack([np.interp(steps, curve.steps, curve.returns) for curve in self.curves], axis=-1)  # (steps, seeds)
        return steps, seconds, bootstrap([returns], np.mean)


@dataclass(frozen=True)
class Task:
    """
    The series of one environment.

    :param is_evaluated: Whether the returns are those of evaluations, rather than of training episodes
    """

    env: str
    is_evaluated: bool
    series: list[Series]

    @property
    def measured(self) -> list[Series]:
        return [series for series in self.series if series.curves]

    @property
    def runs(self) -> list[Run]:
        return [run for series in self.series for run in series.runs]

    @property
    def has_unequal_lengths(self) -> bool:
        """An offline update does not make up for a step of the environment, so each kind is compared by itself."""
        lengths = [(run.offline_updates, run.env_steps) for series in self.series for run in series.counted]
        return any(max(counts) > (1 + LENGTH_TOLERANCE) * min(counts) for counts in zip(*lengths, strict=True))

    def scores(self, series: Series) -> np.ndarray:
        """Return final returns on a scale from the lowest point of the task's curves, 0, to its best final return, 1."""
        low = min(curve.returns.min() for other in self.measured for curve in other.curves)
        high = max(other.final_returns.max() for other in self.measured)
        return (series.final_returns - low) / (high - low) if high > low else np.ones(len(series.curves))


def group_runs(runs: list[Run]) -> list[Task]:
    """Sort runs into tasks and series, and give a ``problem`` to each further run that must not be averaged."""
    names = [_task_name(run, runs) for run in runs]
    pairs = list(zip(names, runs, strict=True))
    return [_make_task(task, [run for name, run in pairs if name == task]) for task in sorted(set(names))]


def _task_name(run: Run, runs: list[Run]) -> str:
    """An environment with other arguments is another task."""
    kwargs = _evaluated_kwargs(run)
    if not kwargs or all(_evaluated_kwargs(other) == kwargs for other in runs if other.env == run.env):
        return run.env
    return f"{run.env} ({', '.join(f'{key}={value}' for key, value in sorted(kwargs.items()))})"


def _evaluated_kwargs(run: Run) -> dict[str, Any]:
    given = (run.settings.get(name) for name in ("--eval-env-kwargs", "--env-kwargs", "env_kwargs"))
    return next((kwargs for kwargs in given if kwargs and isinstance(kwargs, dict)), {})


def _make_task(env: str, runs: list[Run]) -> Task:
    finished = [run for run in runs if not run.problem]
    logged = [run for run in finished or runs if run.evaluations or run.training]
    # One kind of return for the whole task: exploration makes those of training lower.
    is_evaluated = all(run.evaluations for run in logged)
    all_series = []
    for algo in dict.fromkeys(run.algo for run in runs):
        all_series += _split_by_settings([run for run in runs if run.algo == algo])
    for series in all_series:
        _collect_curves(series, is_evaluated)
    return Task(env, is_evaluated, all_series)


def _split_by_settings(runs: list[Run]) -> list[Series]:
    pairs = list(zip(_settings_with_data(runs), runs, strict=True))
    variants: list[Settings] = []
    for settings, _ in pairs:
        if settings not in variants:
            variants.append(settings)
    keys = differing_keys([settings for settings in variants if settings] or variants)
    all_series = []
    for settings in variants:
        details = ", ".join(f"{key}={settings.get(key, 'default')}" for key in keys)
        details = "unknown settings" if len(variants) > 1 and not settings else details
        label = f"{runs[0].algo} ({details})" if details else runs[0].algo
        all_series.append(Series(label, [run for own, run in pairs if own == settings]))
    return all_series


def _settings_with_data(runs: list[Run]) -> list[Settings]:
    """Return each run's settings. If equal ones stood for different data, as after a file was replaced, add its hash."""
    known = [run for run in runs if run.dataset_id and run.settings]
    if not any(one.dataset_id != other.dataset_id and one.settings == other.settings for one, other in combinations(known, 2)):
        return [run.settings for run in runs]
    hashes = [
        {"data": (run.dataset_id or "unknown")[:DATASET_ID_DIGITS]} if run.settings.get("dataset") else {} for run in runs
    ]
    return [run.settings | extra for run, extra in zip(runs, hashes, strict=True)]


def _collect_curves(series: Series, is_evaluated: bool) -> None:
    by_seed: dict[int | None, Run] = {}
    for run in series.runs:
        curve = run.evaluations if is_evaluated else run.training
        if curve is None:
            run.problem = run.problem or _why_no_curve(run, is_evaluated)
            continue
        if not np.isfinite(curve.returns).all():
            run.problem = run.problem or "a return is not finite"
        # Two runs of one seed are not independent, and would make the interval look narrower than it is.
        if not run.problem and run.seed is not None and by_seed.setdefault(run.seed, run) is not run:
            run.problem = f"repeats the seed of {by_seed[run.seed].name}"
        (series.left_out if run.problem else series.curves).append(curve)


def _why_no_curve(run: Run, is_evaluated: bool) -> str:
    if not run.offline_updates or run.env_steps:
        return f"no {'evaluation' if is_evaluated else 'training episode'} was logged"
    if run.evaluations:
        return "an offline run has no training episodes, and other runs of the task have no evaluations"
    return "an offline run has no training episodes, and this one was not evaluated: train with a lower --eval-freq"


@dataclass(frozen=True)
class Overall:
    """The interquartile mean of an algorithm's scores on all tasks, or ``None`` if it lacks a task."""

    label: str
    estimate: Estimate | None
    n_runs: int
    notes: list[str]


def across_tasks(tasks: list[Task]) -> list[Overall]:
    """Return each algorithm's interquartile mean, with a bootstrap that is stratified by task (Agarwal et al., 2021)."""
    tasks = [task for task in tasks if task.measured]
    counts = [Counter(series.algo for series in task.measured) for task in tasks]
    has_variants = {algo for count in counts for algo in count if count[algo] > 1}
    measured = [series for task in tasks for series in task.measured]
    labels = {series.label if series.algo in has_variants else series.algo: series.algo for series in measured}
    # Where an algorithm has variants on some task, they stand for it.
    return [_overall(label, algo, tasks) for label, algo in labels.items() if label not in has_variants]


def _overall(label: str, algo: str, tasks: list[Task]) -> Overall:
    pairs = [(task, series) for task in tasks for series in task.measured if series.algo == algo]
    chosen = [(task, series) for task, series in pairs if label == algo or series.label in (label, algo)]
    n_runs = sum(len(series.curves) for _, series in chosen)
    if lacking := sorted({task.env for task in tasks} - {task.env for task, _ in chosen}):
        return Overall(label, None, n_runs, [f"no finished run on {', '.join(lacking)}"])
    notes = []
    if unequal := [task.env for task in tasks if task.has_unequal_lengths]:
        notes.append(f"unequal lengths on {', '.join(unequal)}")
    if len({len(series.curves) for _, series in chosen}) > 1:
        notes.append("tasks with more seeds weigh more")
    if n_left_out := sum(len(series.runs) for _, series in chosen) - n_runs:
        notes.append(f"{n_left_out} left out")
    return Overall(label, bootstrap([task.scores(series) for task, series in chosen], interquartile_mean), n_runs, notes)
