"""Train every combination of algorithms, environments, settings and seeds that a log folder still lacks."""

import sys
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import groupby, product
from pathlib import Path
from threading import Event
from unittest.mock import patch

from filelock import Timeout
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from sb3_maxent.reports.runs import logged_steps
from sb3_maxent.saving.files import lock, write_atomically
from sb3_maxent.saving.run_folder import Record, differing_keys, read_record
from sb3_maxent.sweeps.folders import ENTRY, LOG, Job, assign_folders, is_finished, numbered_runs
from sb3_maxent.sweeps.planning import Plan, make_plan
from sb3_maxent.sweeps.process import Runner, one_line
from sb3_maxent.sweeps.variants import Variant, make_variants
from sb3_maxent.sweeps.winner import Candidate, print_winner

REFRESH_SECONDS = 2


@dataclass(frozen=True)
class PlannedRun:
    name: str
    folder: Path  # as the user would type it
    length: int
    job: Job
    variant: Variant


# For each algorithm and environment, the variants that the Zoo accepts and their plans.
Plans = dict[tuple[str, str], list[tuple[Variant, Plan]]]


def sweep(
    algos: list[str],
    envs: list[str],
    seeds: list[int],
    flags: list[str],
    log_folder: Path,
    runner: Runner,
    n_jobs: int,
    grid: Sequence[list[str]] = (),
    best_trials: int | None = None,
) -> int:
    """
    Train what is missing, print how each run ends, and return the number of failures.

    :param algos: Names that the Zoo's ``--algo`` takes
    :param envs: Ids of environments
    :param seeds: Seeds
    :param flags: Further arguments for the Zoo
    :param log_folder: The Zoo's ``-f``
    :param runner: Trains one run, here or on a cluster
    :param n_jobs: The most runs to train at a time
    :param grid: For each hyperparameter to vary, its key and then its values
    :param best_trials: How many of the best trials to train, of the study that ``flags`` names. The winner is printed.
    """
    plans, refusals = _make_plans(algos, envs, make_variants(flags, list(grid), best_trials))
    if not plans:
        raise ValueError(" ".join(dict.fromkeys(refusals.values())))
    failures = [f"{name}: {cause}" for name, cause in refusals.items()]
    for failure in failures:
        _say(f"Cannot start {failure}")

    by_pair = {(algo, env): _assign(planned, algo, env, seeds, log_folder) for (algo, env), planned in plans.items()}
    runs = [run for pair_runs in by_pair.values() for run in pair_runs]
    missing = [run for run in runs if not is_finished(run.folder)]
    _say(f"{len(runs) - len(missing)} of {len(runs)} runs in {log_folder} are already finished; {len(missing)} to train.")
    causes = _train_all(missing, runner, n_jobs)
    failures += [
        f"{run.name}: {causes[run.name].rstrip('.')}. See {run.folder / LOG}" for run in missing if run.name in causes
    ]

    n_failed = len(causes) + len(refusals) * len(seeds)
    _say(f"{len(runs) - len(causes)} finished, {n_failed} failed.")
    for failure in failures:
        print(f"Failed: {failure}", file=sys.stderr)
    if best_trials is not None:
        n_failed += sum(not print_winner(_name(*pair), _candidates(pair_runs)) for pair, pair_runs in by_pair.items())
    return n_failed


def _say(line: str) -> None:
    print(f"{line}\n", end="", flush=True)  # in one piece, as threads print too


def _name(*parts: str) -> str:
    return " ".join(filter(None, parts))


def _make_plans(algos: list[str], envs: list[str], variants: list[Variant]) -> tuple[Plans, dict[str, str]]:
    """Return a plan for each combination that the Zoo accepts, and the cause for each other, by its name."""
    plans: Plans = {}
    refusals = {}
    with patch.object(sys, "path", [str(Path.cwd()), *sys.path]):  # local modules, as `python -m` finds them
        for algo, env, variant in product(algos, envs, variants):
            name = _name(algo, env, variant.label)
            try:
                plan = make_plan(algo, env, variant.flags)
            except Exception as error:  # the user's own code runs in there
                refusals[name] = one_line(error).removeprefix("ValueError: ")
                continue
            for note in plan.notes:
                _say(f"{name}: {note}")
            planned = plans.setdefault((algo, env), [])
            if same := [other for other, its_plan in planned if its_plan.settings == plan.settings]:
                _say(f"{name} has the same settings as {same[0].label}, so it gets no runs of its own.")
            else:
                planned.append((variant, plan))
    return plans, refusals


def _assign(planned: list[tuple[Variant, Plan]], algo: str, env: str, seeds: list[int], log_folder: Path) -> list[PlannedRun]:
    plans, wanted = [plan for _, plan in planned], list(product(planned, seeds))
    records = [Record(env, seed, plan.settings) for (_, plan), seed in wanted]
    folders = assign_folders(log_folder / algo, plans[0].env_name, records)
    _mention_other_settings(plans, log_folder / algo)
    runs = []
    for ((variant, plan), seed), folder in zip(wanted, folders, strict=True):
        if plan.entry and not (folder / ENTRY).exists():
            write_atomically(folder / ENTRY, plan.entry.encode())
        name = _name(algo, env, variant.label, f"seed {seed}")
        runs.append(PlannedRun(name, folder, plan.settings["n_timesteps"], plan.job(folder, seed), variant))
    return runs


def _mention_other_settings(plans: list[Plan], algo_folder: Path) -> None:
    """Name the latest run that belongs to none of the plans, and how it differs from the nearest."""
    for folder in reversed(numbered_runs(algo_folder, plans[0].env_name).values()):
        if (record := read_record(folder)) and all(record.settings != plan.settings for plan in plans):
            keys = min((differing_keys([record.settings, plan.settings]) for plan in plans), key=len)
            _say(f"{folder} has other settings ({', '.join(keys)}). It is kept, and does not count for this sweep.")
            return


def _candidates(runs: list[PlannedRun]) -> list[Candidate]:
    return [Candidate(variant, [run.folder for run in seeds]) for variant, seeds in groupby(runs, lambda run: run.variant)]


def _train_all(runs: list[PlannedRun], runner: Runner, n_jobs: int) -> dict[str, str]:
    """Return the cause of each failure, by the run's name. Whatever ends this function, the runs stop before it returns."""
    causes, stop, pool = {}, Event(), ThreadPoolExecutor(n_jobs)
    try:
        pending: dict[Future, PlannedRun] = {pool.submit(_train, run, runner, stop): run for run in runs}
        with ProgressDisplay(runs) as display:
            while pending:
                display.show([run for future, run in pending.items() if future.running()], len(runs) - len(pending))
                for future in wait(pending, REFRESH_SECONDS, FIRST_COMPLETED).done:
                    run, error = pending.pop(future), future.exception()
                    if cause := one_line(error) if error else future.result():
                        causes[run.name] = cause
                    outcome = f"failed: {cause}" if cause else f"finished in {run.folder}"
                    _say(f"[{len(runs) - len(pending)}/{len(runs)}] {run.name} {outcome}")
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
    return causes


def _train(run: PlannedRun, runner: Runner, stop: Event) -> str | None:
    try:
        with lock(run.folder).acquire(timeout=0):
            _say(f"Starting {run.name} in {run.folder}")
    except Timeout:
        _say(f"Waiting for another process, which is training {run.name} in {run.folder}")
    return runner(run.job, stop.is_set)


class ProgressDisplay(Progress):
    """On a terminal, one bar for the sweep and one for each run that is being trained."""

    def __init__(self, runs: list[PlannedRun]) -> None:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        super().__init__(*columns, auto_refresh=False, transient=True, disable=not sys.stdout.isatty())
        self._all_runs = self.add_task("Runs", total=len(runs))
        self._bars = {run.name: self.add_task(run.name, total=run.length, visible=False) for run in runs}

    def show(self, running: list[PlannedRun], n_ended: int) -> None:
        if self.disable:
            return
        steps = {run.name: min(logged_steps(run.folder), run.length) for run in running}
        for name, bar in self._bars.items():
            self.update(bar, completed=steps.get(name), visible=bool(steps.get(name)))
        self.update(self._all_runs, completed=n_ended, refresh=True)
