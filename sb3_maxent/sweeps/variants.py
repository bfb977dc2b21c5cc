"""The settings that one sweep compares: the points of ``--grid``, and the best trials of a study."""

import argparse
from dataclasses import dataclass
from itertools import product

from sb3_maxent.checks import check_given_once
from sb3_maxent.zoo.trials import open_study, ranked_trials
from sb3_maxent.zoo.values import letters


@dataclass(frozen=True)
class Variant:
    """
    One of the settings of a sweep.

    :param label: What sets it apart, such as ``trial 7`` or ``tau=0.1``. It is empty if there is no other.
    :param flags: The Zoo's arguments that give it
    :param trial_value: The value that the study has for it, if it is a trial
    """

    label: str
    flags: list[str]
    trial_value: float | None = None


def make_variants(flags: list[str], grid: list[list[str]], n_trials: int | None) -> list[Variant]:
    """
    Return each combination of a trial and a point of the grid.

    :param flags: The Zoo's arguments that all of them share
    :param grid: For each hyperparameter its key and then its values, as ``--hyperparams`` takes them
    :param n_trials: How many of the study's best trials to take, if any
    """
    flags = _merged(flags)
    trials = [Variant("", flags)] if n_trials is None else _best_trials(flags, n_trials)
    return [point for trial in trials for point in _grid_points(trial, grid)] if grid else trials


def _merged(flags: list[str]) -> list[str]:
    """Put all values of a flag after one use of it, since for its own names the Zoo keeps only the last."""
    args, merged = _take(flags, ["--hyperparams", "-params"], ["--env-kwargs"], ["--eval-env-kwargs"], ["--gym-packages"])
    for name, words in vars(args).items():
        flag = f"--{name.replace('_', '-')}"
        check_given_once(flag, [word for word in words if ":" in word])
        merged += [flag, *words] if words else []
    return merged


def _best_trials(flags: list[str], n_trials: int) -> list[Variant]:
    args, _ = _take(flags, ["--storage"], ["--study-name"], ["--trial-id"])
    if args.trial_id:
        raise ValueError("--best-trials chooses the trials itself. Leave out --trial-id.")
    storage, name = (values[-1] if values else None for values in (args.storage, args.study_name))
    trials = ranked_trials(open_study(storage, name, "--best-trials"))[:n_trials]
    if len(trials) < n_trials:
        print(f"The study has only {len(trials)} complete trials that differ, so the sweep takes them all.")
    return [Variant(f"trial {trial.number}", [*flags, "--trial-id", str(trial.number)], trial.value) for trial in trials]


def _grid_points(base: Variant, grid: list[list[str]]) -> list[Variant]:
    args, other_flags = _take(base.flags, ["--hyperparams", "-params"])
    keys = [key for key, *_ in grid]
    taken = [letters(pair.partition(":")[0]) for pair in (*args.hyperparams, *keys)]
    if repeated := [key for key in keys if taken.count(letters(key)) > 1]:
        raise ValueError(f"{repeated[0]} is given twice, by --grid or --hyperparams. Put all its values after one --grid.")
    points = []
    for values in product(*(values for _, *values in grid)):
        pairs = list(zip(keys, values, strict=True))
        label = " ".join([base.label, *map("=".join, pairs)]).strip()
        flags = [*other_flags, "--hyperparams", *args.hyperparams, *map(":".join, pairs)]
        points.append(Variant(label, flags, base.trial_value))
    return points


def _take(flags: list[str], *options: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return the words that follow each of some options of the Zoo, given by their spellings, and all other flags."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    for spellings in options:
        parser.add_argument(*spellings, nargs="+", action="extend", default=[])
    try:
        return parser.parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise ValueError(f"The Zoo refuses the flags: {error}.") from None
