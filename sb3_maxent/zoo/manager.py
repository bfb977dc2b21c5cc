"""
The adapter to the Zoo's ``ExperimentManager``. For our names a manager becomes a ``Manager``, and others are left alone.

Only this module and ``resume`` use the Zoo's private methods.
"""

import os
import warnings
from collections import OrderedDict
from collections.abc import Callable
from copy import copy
from functools import cache, cached_property, partial, wraps
from inspect import signature
from pathlib import Path
from pprint import pprint
from typing import Any

from optuna import Trial
from rl_zoo3.callbacks import SaveVecNormalizeCallback
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS, StoreDict
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.datasets import open_dataset
from sb3_maxent.saving.run_folder import write_unshared
from sb3_maxent.zoo import continuing, flags
from sb3_maxent.zoo.algos import SEARCH_SPACES, ZOO_ALGOS, hyperparams_file
from sb3_maxent.zoo.checkpoints import RunCheckpointCallback, is_resumable
from sb3_maxent.zoo.cleaning import schedules
from sb3_maxent.zoo.entries import Entry, read_entry
from sb3_maxent.zoo.playing import mask_test_envs
from sb3_maxent.zoo.resolving import Overrides, Resolution, Spaces, resolve
from sb3_maxent.zoo.run_folders import claim_run_folder, removing_unused
from sb3_maxent.zoo.search_spaces import Task, to_hyperparams
from sb3_maxent.zoo.searching import Search, plan_search, sample_hyperparams
from sb3_maxent.zoo.trials import BEST, prepare_zoo_trial


def register() -> None:
    """Add the names to the Zoo. Importing ``sb3_maxent.zoo`` does this, once."""
    for name, algorithm in ZOO_ALGOS.items():
        ALGOS[name] = algorithm
        HYPERPARAMS_SAMPLER[name] = partial(sample_hyperparams, SEARCH_SPACES[name])
        HYPERPARAMS_CONVERTER[name] = to_hyperparams
    _wrap(ExperimentManager, "__init__", _init_manager)
    _wrap(ExperimentManager, "read_hyperparameters", _read_zoo_trial)
    _wrap(StoreDict, "__call__", flags.store_pairs)
    _wrap(StoreDict, "__setattr__", flags.adapt_parser)
    mask_test_envs()


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Route a class's method through ``wrapper(original, ...)``."""
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))


def _init_manager(original: Callable[..., None], manager: ExperimentManager, *args: Any, **kwargs: Any) -> None:
    original(manager, *args, **kwargs)
    flags.check_search_space(manager.args)
    if manager.algo in ZOO_ALGOS:
        manager.__class__ = _with_our_methods(type(manager))  # type: ignore[arg-type]
        # Without -conf, the Zoo would look in its own folder.
        config = signature(original).bind(manager, *args, **kwargs).arguments.get("config")
        manager.config = config or str(hyperparams_file(manager.algo))


@cache
def _with_our_methods(cls: type) -> Any:
    """A subclass of the Zoo's manager keeps its own methods, and its ``super()`` reaches ours."""
    return Manager if cls is ExperimentManager else cls if issubclass(cls, Manager) else type(cls.__name__, (cls, Manager), {})


def _read_zoo_trial(original: Callable[..., Any], manager: ExperimentManager) -> Any:
    if manager.trial_id in (BEST, 0):
        prepare_zoo_trial(manager)
    return original(manager)


def _copied(hyperparams: dict[str, Any]) -> dict[str, Any]:
    """The Zoo and SB3 write into nested dictionaries."""
    return {key: dict(value) if type(value) is dict else value for key, value in hyperparams.items()}


class Manager(ExperimentManager):
    """Takes a run's hyperparameters from ``resolve``, gives the run a folder of its own, and keeps its checkpoints."""

    # The first has decided how the env is built, and the second is fitted to that env. A resumed run has neither.
    planned: Resolution | None = None
    fitted: Resolution | None = None
    search: Search | None = None
    own_folder: Path | None = None

    @cached_property
    def request(self) -> tuple[Entry, Overrides]:
        """What the file and the command line ask for. A sweep assigns what it has read when it began."""
        entry = read_entry(self.algo, self.env_name.gym_id, self.config)
        overrides = flags.read_overrides(self, self.custom_hyperparams)
        if self.trial_id is not None:
            self.args.trial_id = self.trial_id  # args.yml names the trial that was the best
        return entry, overrides

    def setup_experiment(self) -> Any:
        with removing_unused(Path(self.save_path), lambda: self.own_folder):
            result = super().setup_experiment()
            if self.optimize_hyperparameters and (name := self._hyperparams.get("dataset")) is not None:
                self._hyperparams["dataset"] = open_dataset(name)  # so the trials agree on it, even if the file changes
        self._warn_if_unmeasured()
        return result

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        _print_notes(flags.check_flags(self.args))
        entry, overrides = self.request
        hyperparams, changes = self.planned = resolve(entry, overrides)
        flags.check_study_is_used(self.args)
        _print_notes(changes)
        print(f"Hyperparameters from the {entry.name!r} entry of {self.config} (those being tuned will be overridden):")
        pprint(saved := OrderedDict(sorted(_copied(hyperparams).items())))
        # The model finds its own dataset. Given the path, `load` would take a changed file for the user's choice.
        left_out = {"dataset"} & {change.key for change in changes}
        return {key: value for key, value in _copied(hyperparams).items() if key not in left_out}, saved

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        self.eval_env_kwargs = self.eval_env_kwargs or hyperparams.get("env_kwargs", {})
        arguments, *others = super()._preprocess_hyperparams(hyperparams)
        return arguments | schedules(arguments), *others  # the Zoo does not know the critics' rate

    def _maybe_normalize(self, env: VecEnv, eval_env: bool) -> VecEnv:
        if self.planned is not None and self.fitted is None:  # this is the first step of the Zoo that has an env
            self.fitted = resolve(*self.request, Spaces(env.observation_space, env.action_space))
            self.normalize_kwargs |= self._fitted_values().get("normalize", {})
        # The Zoo unpickles ENV/vecnormalize.pkl beside the model of -i, and without one in the working directory.
        manager = copy(self)  # trials may run in threads
        manager.trained_agent = self.trained_agent or os.path.join(os.devnull, "model.zip")
        env = super(Manager, manager)._maybe_normalize(env, eval_env)
        if self.trained_agent:
            continuing.prefer_own_statistics(self.trained_agent, env)
        return env

    def _fitted_values(self) -> dict[str, Any]:
        assert self.planned is not None and self.fitted is not None
        return {key: value for key, value in self.fitted.hyperparams.items() if value != self.planned.hyperparams.get(key)}

    def _preprocess_action_noise(self, hyperparams: dict[str, Any], saved: dict[str, Any], env: VecEnv) -> dict[str, Any]:
        """This is the one step of the Zoo that has the env, the model's arguments and the settings that it will save."""
        assert self.planned is not None and self.fitted is not None
        _print_notes([change for change in self.fitted.changes if change not in self.planned.changes])
        saved |= _copied(values := self._fitted_values())
        hyperparams |= {key: value for key, value in _copied(values).items() if key != "normalize"}
        hyperparams = super()._preprocess_action_noise(hyperparams, saved, env)
        if self.optimize_hyperparameters:
            task = Task.of(ZOO_ALGOS[self.algo], hyperparams, env.action_space, self.n_envs, self.n_timesteps)
            self.search = plan_search(self.algo, saved, self.request[1], task, getattr(self.args, "search_space", None))
        return hyperparams

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> Any:
        wanted = {"policy": hyperparams["policy"], **(hyperparams.get("policy_kwargs") or {})}
        model = super()._load_pretrained_agent(hyperparams, env)
        continuing.reopen_dataset(model, self.trained_agent)
        _print_notes(continuing.check_policy(model, self.trained_agent, wanted, self.request[1]))
        return model

    def create_callbacks(self) -> None:
        """Claim a folder before anything is written to it. ``--save-freq`` adds exact checkpoints where they exist."""
        if self.own_folder is None:
            folder = Path(self.save_path)
            self.own_folder = claim_run_folder(folder, self.env_name) if folder.parent == Path(self.log_path) else folder
            if self.own_folder != folder:
                self.save_path, self.params_path = str(self.own_folder), str(self.own_folder / self.env_name)
        save_freq = self.save_freq  # before the Zoo divides it by the number of envs
        super().create_callbacks()
        if save_freq <= 0 or self.optimize_hyperparameters:
            return
        if is_resumable(self.algo):
            self.callbacks.append(RunCheckpointCallback(save_freq, Path(self.save_path), self.verbose))
            # The Zoo writes these arguments to args.yml, and the paths among them are relative to this folder.
            vars(self.args).setdefault("working_directory", os.getcwd())
        else:
            # The Zoo's periodic zips lack the statistics, without which a killed run's weights would be of no use.
            self.callbacks.append(SaveVecNormalizeCallback(self.save_freq, self.params_path))

    def learn(self, model: Any) -> None:
        """A run without checkpoints saves after a failure as the Zoo does after Ctrl-C."""
        if not isinstance(model, MaxEntAlgorithm):
            return super().learn(model)
        # The best model's zip needs the dataset's path even if the run is killed.
        write_unshared(model, Path(self.save_path))
        try:
            super().learn(model)
        except BaseException:
            if model.owners.run.has_failed and self.save_freq <= 0 and model.num_timesteps > 0:
                self.save_trained_model(model)
            raise

    def save_trained_model(self, model: Any) -> None:
        """Keep in the run's folder what its zip leaves out."""
        super().save_trained_model(model)
        if isinstance(model, MaxEntAlgorithm):
            write_unshared(model, Path(self.save_path))

    def objective(self, trial: Trial) -> float:
        folder = self.optimization_log_path
        if folder is not None and (taken := next(Path(folder).glob(f"trial_{trial.number}/*"), None)):
            raise ValueError(f"{taken} is from another study, and would be replaced. Pass another --optimization-log-path.")
        vars(trial)["search"] = self.search
        return super().objective(trial)

    def _warn_if_unmeasured(self) -> None:
        """Offline there are no training episodes, and the Zoo's first evaluation may come after the end of a short run."""
        planned, length = self._hyperparams.get("offline_updates", 0), self.n_timesteps
        is_offline = planned == "all" or (isinstance(planned, int) and planned >= length)
        if is_offline and not self.optimize_hyperparameters and self.eval_freq * self.n_envs > length > 0:
            warnings.warn(
                f"This run ends after {length:,} offline updates, before its first evaluation, so it will log no return. "
                f"Pass a lower --eval-freq, such as {max(length // 10, 1)}.",
                stacklevel=1,
            )


def _print_notes(notes: list[Any]) -> None:
    for note in notes:
        print(f"Note: {note}")
