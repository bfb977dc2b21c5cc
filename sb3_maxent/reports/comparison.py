"""Group runs that differ only in their seed, give the groups the user's titles, and sum them up. See docs/reports.md."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from operator import attrgetter

import numpy as np

from sb3_maxent.errors import did_you_mean
from sb3_maxent.reports.differences import describe, differences, flattened
from sb3_maxent.reports.estimates import Curves, Estimate, bootstrap, interquartile_mean
from sb3_maxent.reports.runs import Curve, Run
from sb3_maxent.saving.run_folder import Settings, differing_keys

LENGTH_TOLERANCE = 0.02  # on-policy algorithms overshoot, to the end of a rollout
DATASET_ID_DIGITS = 8
SUCCESS_SOURCES = {"Evaluation": attrgetter("evaluation_successes"), "Training": attrgetter("training_successes")}


@dataclass
class Series:
    """
    The runs of one algorithm with one set of settings on one task.

    :param differences: Its settings, as far as the algorithm's series on this task disagree
    :param label: Its automatic name, such as ``sql (tau=0.1)``
    :param title: The name that is shown, which the user may have set
    :param algo_title: The same for its algorithm
    """

    runs: list[Run]
    differences: Settings
    label: str = ""
    title: str = ""
    algo_title: str = ""
    returns: Curves = field(default_factory=Curves)
    successes: Curves = field(default_factory=Curves)

    @property
    def algo(self) -> str:
        return self.runs[0].algo

    @property
    def counted(self) -> list[Run]:
        return [run for run in self.runs if not run.problem]

    @property
    def online_from(self) -> int | None:
        """The step at which its runs go from offline updates to the environment, if one has got that far."""
        return next((run.offline_updates for run in self.runs if run.offline_updates and run.env_steps), None)


@dataclass
class Task:
    """
    The series of one environment.

    :param env: Its automatic name, such as ``Pendulum-v1 (g=2.0)``
    :param title: The name that is shown, which the user may have set
    :param is_evaluated: Whether the returns are those of evaluations, rather than of training episodes
    :param success_source: The key of ``SUCCESS_SOURCES`` that the success rates come from, if there are any
    """

    env: str
    title: str
    is_evaluated: bool
    series: list[Series]
    success_source: str | None = None

    @property
    def measured(self) -> list[Series]:
        return [series for series in self.series if series.counted]

    @property
    def runs(self) -> list[Run]:
        return [run for series in self.series for run in series.runs]

    @property
    def quantities(self) -> dict[str, Callable[[Series], Curves]]:
        """What was measured, by its name on an axis: the return, and then the success rate if there is one."""
        returns = {"Evaluation return" if self.is_evaluated else "Training return": attrgetter("returns")}
        successes = {f"{self.success_source} success rate": attrgetter("successes")} if self.success_source else {}
        return {**returns, **successes}

    @property
    def has_unequal_lengths(self) -> bool:
        """An offline update does not make up for a step of the environment, so each kind is compared by itself."""
        lengths = [(run.offline_updates, run.env_steps) for series in self.series for run in series.counted]
        return any(max(counts) > (1 + LENGTH_TOLERANCE) * min(counts) for counts in zip(*lengths, strict=True))

    def returns_of(self, run: Run) -> Curve | None:
        return run.evaluations if self.is_evaluated else run.training

    def successes_of(self, run: Run) -> Curve | None:
        return SUCCESS_SOURCES[self.success_source](run) if self.success_source else None

    def scores(self, series: Series) -> np.ndarray:
        """Return final returns on a scale from the lowest point of the task's curves, 0, to its best final return, 1."""
        low = min(curve.returns.min() for other in self.measured for curve in other.returns.counted)
        high = max(other.returns.last_values.max() for other in self.measured)
        return (series.returns.last_values - low) / (high - low) if high > low else np.ones(len(series.counted))


def group_runs(runs: list[Run]) -> list[Task]:
    """Sort runs into tasks and series, and give a ``problem`` to each further run that must not be averaged."""
    tasks = []
    for env in sorted({run.env for run in runs}):
        tasks += _split_by_env_kwargs([run for run in runs if run.env == env])
    for algo in {run.algo for run in runs}:
        # All tasks are labelled at once, so that a label means the same on each.
        own = [(task, series) for task in tasks for series in task.series if series.algo == algo]
        for (task, series), details in zip(own, describe([series.differences for _, series in own]), strict=True):
            is_unknown = not series.runs[0].settings and any(run.settings for run in task.runs if run.algo == algo)
            series.label = series.title = _with_details(algo, "unknown settings" if is_unknown else details)
            series.algo_title = algo
    return sorted(tasks, key=attrgetter("env"))


def _with_details(name: str, details: str) -> str:
    return f"{name} ({details})" if details else name


def _grouped(runs: list[Run], all_settings: list[Settings]) -> tuple[list[Settings], list[list[Run]]]:
    """Return the distinct settings, and the runs that have each."""
    pairs = list(zip(map(flattened, all_settings), runs, strict=True))
    variants: list[Settings] = []
    for settings, _ in pairs:
        if settings not in variants:
            variants.append(settings)
    return variants, [[run for own, run in pairs if own == settings] for settings in variants]


def _split_by_env_kwargs(runs: list[Run]) -> list[Task]:
    """An environment with other arguments is another task."""
    variants, groups = _grouped(runs, [_evaluated_kwargs(run) for run in runs])
    keys = differing_keys(variants)
    details = describe([{key: kwargs[key] for key in keys if key in kwargs} for kwargs in variants])
    return [_make_task(_with_details(runs[0].env, text), group) for text, group in zip(details, groups, strict=True)]


def _evaluated_kwargs(run: Run) -> Settings:
    given = (run.settings.get(name) for name in ("--eval-env-kwargs", "--env-kwargs", "env_kwargs"))
    return next((kwargs for kwargs in given if kwargs and isinstance(kwargs, dict)), {})


def _make_task(env: str, runs: list[Run]) -> Task:
    finished = [run for run in runs if not run.problem]
    logged = [run for run in finished or runs if run.evaluations or run.training]
    # One kind of return for the whole task: exploration makes those of training lower.
    task = Task(env, env, is_evaluated=all(run.evaluations for run in logged), series=[])
    for algo in dict.fromkeys(run.algo for run in runs):
        task.series += _split_by_settings([run for run in runs if run.algo == algo])
    for series in task.series:
        _find_problems(series, task)
    task.success_source = _success_source([run for run in runs if not run.problem] or runs)
    for series in task.series:
        series.returns, series.successes = _curves(series, task.returns_of), _curves(series, task.successes_of)
    return task


def _success_source(runs: list[Run]) -> str | None:
    """One kind of success rate for the whole task too: that which more runs have, or else the evaluations'."""
    counts = {source: sum(curve_of(run) is not None for run in runs) for source, curve_of in SUCCESS_SOURCES.items()}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _split_by_settings(runs: list[Run]) -> list[Series]:
    variants, groups = _grouped(runs, _settings_with_data(runs))
    known = iter(differences([settings for settings in variants if settings] or variants))
    return [Series(group, next(known) if settings else {}) for settings, group in zip(variants, groups, strict=True)]


def _settings_with_data(runs: list[Run]) -> list[Settings]:
    """Return each run's settings. If equal ones stood for different data, as after a file was replaced, add its hash."""
    known = [(run.dataset_id, flattened(run.settings)) for run in runs if run.dataset_id and run.settings]
    if not any(one[0] != other[0] and one[1] == other[1] for one, other in combinations(known, 2)):
        return [run.settings for run in runs]
    hashes = [
        {"data": (run.dataset_id or "unknown")[:DATASET_ID_DIGITS]} if run.settings.get("dataset") else {} for run in runs
    ]
    return [run.settings | extra for run, extra in zip(runs, hashes, strict=True)]


def _find_problems(series: Series, task: Task) -> None:
    by_seed: dict[int | None, Run] = {}
    for run in series.counted:
        if (curve := task.returns_of(run)) is None:
            run.problem = _why_no_curve(run, task.is_evaluated)
        elif not np.isfinite(curve.returns).all():
            run.problem = "a return is not finite"
        # Two runs of one seed are not independent, and would make the interval look narrower than it is.
        elif run.seed is not None and by_seed.setdefault(run.seed, run) is not run:
            run.problem = f"repeats the seed of {by_seed[run.seed].name}"


def _why_no_curve(run: Run, is_evaluated: bool) -> str:
    if not run.offline_updates or run.env_steps:
        return f"no {'evaluation' if is_evaluated else 'training episode'} was logged"
    if run.evaluations:
        return "an offline run has no training episodes, and other runs of the task have no evaluations"
    return "an offline run has no training episodes, and this one was not evaluated: train with a lower --eval-freq"


def _curves(series: Series, curve_of: Callable[[Run], Curve | None]) -> Curves:
    curves = Curves()
    for run in series.runs:
        if curve := curve_of(run):
            (curves.left_out if run.problem else curves.counted).append(curve)
    return curves


def set_labels(tasks: list[Task], labels: Mapping[str, str]) -> None:
    """
    Set the titles of tasks and series.

    :param labels: The text for an algorithm, an environment, or a whole automatic name such as ``sql (tau=0.1)``
    """
    all_series = [series for task in tasks for series in task.series]
    known = {name for series in all_series for name in (series.label, series.algo, series.runs[0].env)}
    known |= {task.env for task in tasks}
    for name, text in labels.items():
        if name not in known:
            raise ValueError(f"The report has no algorithm or task {name!r} to label. {did_you_mean(name, known)}")
        if not text.strip():
            raise ValueError(f"The label of {name!r} is empty. Give it a text.")
    for task in tasks:
        task.title = _title(task.env, task.runs[0].env, labels)
    for series in all_series:
        series.title, series.algo_title = _title(series.label, series.algo, labels), labels.get(series.algo, series.algo)
    _check_distinct(task.title for task in tasks)
    _check_distinct({series.label: series.title for series in all_series}.values())
    _check_distinct({series.algo: series.algo_title for series in all_series}.values())


def _title(automatic: str, stem: str, labels: Mapping[str, str]) -> str:
    """A label for the stem, such as ``sql``, keeps the settings that follow it."""
    return labels.get(automatic) or labels.get(stem, stem) + automatic.removeprefix(stem)


def _check_distinct(titles: Iterable[str]) -> None:
    for title, count in Counter(titles).items():
        if count > 1:
            raise ValueError(f"The label {title!r} would stand for {count} different things. Give each its own.")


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
    n_runs = sum(len(series.counted) for _, series in chosen)
    titles = {series.label: series.title for _, series in pairs}
    title = pairs[0][1].algo_title if label == algo else titles[label]
    if lacking := sorted({task.title for task in tasks} - {task.title for task, _ in chosen}):
        return Overall(title, None, n_runs, [f"no finished run on {', '.join(lacking)}"])
    notes = []
    if unequal := [task.title for task in tasks if task.has_unequal_lengths]:
        notes.append(f"unequal lengths on {', '.join(unequal)}")
    if len({len(series.counted) for _, series in chosen}) > 1:
        notes.append("tasks with more seeds weigh more")
    if n_left_out := sum(len(series.runs) for _, series in chosen) - n_runs:
        notes.append(f"{n_left_out} left out")
    return Overall(title, bootstrap([task.scores(series) for task, series in chosen], interquartile_mean), n_runs, notes)
