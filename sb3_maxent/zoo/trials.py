"""Read the trials of a finished or running study: what ``--trial-id`` trains, and which trials are the best."""

import math
import re
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER

from sb3_maxent.saving.migrations import migrate
from sb3_maxent.zoo.values import letters

BEST = "best"
# A trial's user attributes: the values of its --hyperparams, and the keys of those that a storage cannot hold.
PINNED, PINNED_OBJECTS = "pinned", "pinned_objects"


def check_no_password(storage: str) -> str:
    """Return a ``--storage`` that may be written down. The Zoo copies it to run folders, the study and the search's report."""
    if re.search(r"://[^:/]*:.+@|://.*[?&;](password|passwd|pwd)=", storage, re.IGNORECASE):
        raise ValueError(
            "The storage's URL has a password, which the Zoo would save with its results. Leave it out, and put it in "
            "PGPASSWORD or ~/.pgpass, or for MySQL in a file that the URL names with ?read_default_file=FILE."
        )
    return storage


def open_study(storage: str | None, name: str | None, flag: str) -> optuna.Study:
    """
    Return an existing study.

    :param storage: The Zoo's ``--storage``
    :param name: The Zoo's ``--study-name``
    :param flag: The option that needs the study, for the error message
    """
    if not (storage and name):
        raise ValueError(f"{flag} needs the --storage and --study-name that the search was run with.")
    is_journal = check_no_password(storage).endswith(".log")
    if not (is_journal or "://" in storage):
        raise ValueError(f"--storage {storage} is neither a journal file, whose name ends in .log, nor a database's URL.")
    file = Path(storage.removeprefix("sqlite:///").partition("?")[0])
    if (is_journal or storage.startswith("sqlite:///")) and not file.is_file():  # Optuna would create it
        raise ValueError(f"There is no file {file}. Check --storage.")
    backend = JournalStorage(JournalFileBackend(storage)) if is_journal else storage
    try:
        return optuna.load_study(storage=backend, study_name=name)
    except KeyError:
        known = ", ".join(optuna.get_all_study_names(backend)) or "none"
        raise ValueError(f"The storage holds no study named {name!r}. Its studies are: {known}.") from None


def trial_attributes(trial: FrozenTrial) -> dict[str, Any]:
    return migrate("trial", trial.user_attrs)


def ranked_trials(study: optuna.Study) -> list[FrozenTrial]:
    """Return the complete trials with a finite value, the highest first. Of trials with equal settings, only the best."""
    complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    values = {trial.number: trial.value for trial in complete if trial.value is not None and math.isfinite(trial.value)}
    if not values:
        raise ValueError(f"The study {study.study_name!r} has no complete trial with a finite value yet.")
    distinct: dict[str, FrozenTrial] = {}
    for trial in sorted((trial for trial in complete if trial.number in values), key=lambda trial: -values[trial.number]):
        distinct.setdefault(repr((sorted(trial.params.items()), trial_attributes(trial)[PINNED])), trial)
    return list(distinct.values())


def find_trial(command: Any) -> FrozenTrial:
    """Return the trial that the Zoo's arguments or its manager name. There, a ``trial_id`` of ``best`` becomes its number."""
    study, number = open_study(command.storage, command.study_name, "--trial-id"), command.trial_id
    if number == BEST:
        trial = ranked_trials(study)[0]
        print(f"The best trial is number {trial.number}, with the value {trial.value:g}.")
        command.trial_id = trial.number
        return trial
    try:
        return study.get_trials(deepcopy=False)[number]
    except IndexError:
        raise ValueError(
            f"The storage holds no trial {number} of the study {command.study_name!r}. Trials are numbered from 0."
        ) from None


def pinned_values(trial: FrozenTrial, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the ``--hyperparams`` that a trial ran with. Those that the study could not keep must be given again."""
    given = {letters(name.partition(".")[0]) for name in overrides}
    if missing := [key for key in trial.user_attrs.get(PINNED_OBJECTS, []) if letters(key) not in given]:
        raise ValueError(
            f"Trial {trial.number} ran with a Python object in {' and '.join(missing)}, which a study cannot hold. "
            "Give it again with --hyperparams."
        )
    return trial_attributes(trial)[PINNED]


def prepare_zoo_trial(manager: ExperimentManager) -> None:
    """Make ``--trial-id`` take effect for one of the Zoo's own names. It knows no ``best``, and takes trial 0 for none."""
    trial = find_trial(manager)
    manager.args.trial_id = manager.trial_id  # args.yml names the trial that was the best
    if trial.number == 0:
        sampled = HYPERPARAMS_CONVERTER[manager.algo](dict(trial.params))
        manager.custom_hyperparams = sampled | (manager.custom_hyperparams or {})
