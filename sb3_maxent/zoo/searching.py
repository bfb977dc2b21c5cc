"""``-optimize`` for our names: which parameters a study draws, and what each trial is trained with."""

import json
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from optuna import Trial
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.checks import constructor_parameters
from sb3_maxent.spaces import make_codec
from sb3_maxent.zoo.algos import SEARCH_SPACES, ZOO_ALGOS, Algorithm
from sb3_maxent.zoo.entries import plain_value
from sb3_maxent.zoo.overrides import named_by, split_name
from sb3_maxent.zoo.search_spaces import Draw, SearchSpace, Task, set_by, to_hyperparams
from sb3_maxent.zoo.space_files import clean_drawn, read_space
from sb3_maxent.zoo.trials import PINNED, PINNED_OBJECTS

RATES = ("learning_rate", "critic_learning_rate")


@dataclass(frozen=True)
class Search:
    """
    What the trials of one process have in common.

    :param algorithm: The class that is tuned
    :param entry: The clean hyperparameters that the trials start from
    :param draws: The parameters to draw, without those that are pinned
    :param is_built_in: Whether they are ours, and not the user's
    :param attributes: What each trial notes about the pinned values, so that ``--trial-id`` can repeat them
    """

    algorithm: Algorithm
    entry: dict[str, Any]
    draws: dict[str, Draw]
    is_built_in: bool
    attributes: dict[str, Any]

    def sample(self, trial: Trial) -> dict[str, Any]:
        """Draw a trial's parameters, and return them as arguments of the algorithm."""
        for key, value in self.attributes.items():
            trial.set_user_attr(key, value)
        draws = _as_begun(self.draws, trial) if self.is_built_in else self.draws
        drawn = clean_drawn({name: _draw(draw, trial, name) for name, draw in draws.items()}, self.algorithm, self.entry)
        return drawn | {key: as_schedule(rate) for key in RATES if isinstance(rate := drawn.get(key), str)}


# The search of the running trial. The Zoo hides its manager from samplers, and may run trials in threads.
_search: ContextVar[Search | None] = ContextVar("search", default=None)


def as_schedule(rate: str) -> Any:
    """Return the Zoo's schedule for a text such as ``lin_3e-4``."""
    return ExperimentManager._preprocess_schedules({"learning_rate": rate})["learning_rate"]


def space_file(manager: ExperimentManager) -> str | None:
    """Return what ``--search-space`` names. It is refused where it would have no effect."""
    file = getattr(manager.args, "search_space", None)
    if file is not None and manager.algo not in ZOO_ALGOS:
        raise ValueError(f"--search-space works only with the algorithms of sb3_maxent, and {manager.algo} is not one.")
    if file is not None and not manager.optimize_hyperparameters:
        raise ValueError("--search-space has no effect without -optimize. Leave it out: --trial-id does not need it.")
    return file


def plan_search(
    original: Callable[..., Any], manager: ExperimentManager, hyperparams: dict[str, Any], saved: dict[str, Any], env: VecEnv
) -> Any:
    """Settle the search at the one step of the Zoo that has both the env and the hyperparameters as they were written."""
    hyperparams = original(manager, hyperparams, saved, env)
    if manager.algo in ZOO_ALGOS and manager.optimize_hyperparameters:
        algorithm, overrides = ZOO_ALGOS[manager.algo], manager.custom_hyperparams or {}
        defaults = {name: parameter.default for name, parameter in constructor_parameters(algorithm).items()}
        task = Task(defaults | hyperparams, make_codec(env.action_space), manager.n_envs, manager.n_timesteps)
        file = space_file(manager)
        draws = _built_in_draws(manager, task) if file is None else _own_draws(file, algorithm, saved, task)
        attributes = _pin_attributes(algorithm, overrides, saved)
        vars(manager)["_search"] = Search(algorithm, saved, _unpinned(draws, overrides), file is None, attributes)
    return hyperparams


def objective(original: Callable[..., float], manager: ExperimentManager, trial: Trial) -> float:
    folder = manager.optimization_log_path if manager.algo in ZOO_ALGOS else None
    if folder is not None and (taken := next(Path(folder).glob(f"trial_{trial.number}/*"), None)):
        raise ValueError(f"{taken} is from another study, and would be replaced. Pass another --optimization-log-path.")
    token = _search.set(vars(manager).get("_search"))
    try:
        return original(manager, trial)
    finally:
        _search.reset(token)


def sample_hyperparams(space: SearchSpace, trial: Trial, n_actions: int, n_envs: int, additional_args: dict) -> dict[str, Any]:
    """Draw a trial's hyperparameters, with the signature of the Zoo's samplers. ``n_actions`` is 0 for discrete tasks."""
    if (search := _search.get()) is not None:
        return search.sample(trial)
    return to_hyperparams(space.suggest(trial, continuous=n_actions > 0, her=additional_args["using_her_replay_buffer"]))


def _built_in_draws(manager: ExperimentManager, task: Task) -> dict[str, Draw]:
    her = task.hyperparams.get("replay_buffer_class") is HerReplayBuffer
    return SEARCH_SPACES[manager.algo].draws(manager.n_actions > 0, her, task)


def _own_draws(file: str, algorithm: Algorithm, entry: dict[str, Any], task: Task) -> dict[str, Draw]:
    draws = read_space(file, algorithm, entry)
    if "target_entropy" in draws and "ent_coef" not in draws and not task.learns_temperature:
        raise ValueError(f"{file}, target_entropy: It has no effect with a fixed ent_coef. Pass --hyperparams ent_coef:auto.")
    return draws


def _unpinned(draws: dict[str, Draw], overrides: dict[str, Any]) -> dict[str, Draw]:
    pinned = named_by(overrides)
    free = {name: draw for name, draw in draws.items() if not set_by(name) & pinned}
    if not free:
        raise ValueError(f"There is nothing to search: --hyperparams pins {', '.join(draws)}.")
    print(f"Searching {', '.join(free)}")
    if len(free) < len(draws):
        print(f"Pinned by --hyperparams: {', '.join(name for name in draws if name not in free)}")
    return free


def _pin_attributes(algorithm: Algorithm, overrides: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    """The length is left out, as ``-n`` is: a search is often shorter than the runs that follow it."""
    values, objects = {}, []
    for key in sorted({split_name(algorithm, name)[0] for name in overrides} - {"n_timesteps"}):
        try:
            values[key] = json.loads(json.dumps(plain_value(key, entry.get(key))))
        except (TypeError, yaml.YAMLError):
            objects.append(key)
    return {PINNED: values} | ({PINNED_OBJECTS: objects} if objects else {})


def _as_begun(draws: dict[str, Draw], trial: Trial) -> dict[str, Draw]:
    """A study of an earlier version, whose trials note no pins, keeps its parameters, so that its trials stay comparable."""
    trials = trial.study.get_trials(deepcopy=False) if isinstance(trial, Trial) else []
    begun = {name for other in trials if PINNED not in other.user_attrs for name in other.params}
    if not begun & draws.keys():
        return draws
    if added := [name for name in draws if name not in begun]:
        warnings.warn(f"This study began without {', '.join(added)}. Start a new one to search them too.", stacklevel=1)
    return {name: draw for name, draw in draws.items() if name in begun}


def _draw(draw: Draw, trial: Trial, name: str) -> Any:
    try:
        return draw(trial, name)
    except ValueError as error:
        raise ValueError(
            f"{name} cannot be drawn ({error}) Within a study, its choices and its kind of range must stay the same. "
            "Use a new --study-name."
        ) from error
