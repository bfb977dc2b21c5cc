"""``-optimize`` for our names: which parameters a study draws, and what each trial is trained with."""

import json
import warnings
from dataclasses import dataclass
from typing import Any

import yaml
from optuna import Trial
from stable_baselines3 import HerReplayBuffer

from sb3_maxent.zoo.algos import SEARCH_SPACES, ZOO_ALGOS, Algorithm
from sb3_maxent.zoo.cleaning import schedules, split_name
from sb3_maxent.zoo.resolving import Overrides
from sb3_maxent.zoo.search_spaces import Draw, SearchSpace, Task, set_by, to_hyperparams
from sb3_maxent.zoo.space_files import clean_drawn, read_space
from sb3_maxent.zoo.trials import PINNED, PINNED_OBJECTS, trial_attributes
from sb3_maxent.zoo.yaml_files import plain_value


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
        return drawn | schedules(drawn)


def plan_search(algo: str, entry: dict[str, Any], overrides: Overrides, task: Task, file: str | None) -> Search:
    """
    Settle what a study draws.

    :param algo: The Zoo name
    :param entry: The clean hyperparameters that the trials start from
    :param overrides: What these set is not drawn
    :param task: What the ranges may depend on
    :param file: That of ``--search-space``
    """
    algorithm = ZOO_ALGOS[algo]
    if file is None:
        her = task.hyperparams.get("replay_buffer_class") is HerReplayBuffer
        draws = SEARCH_SPACES[algo].draws(task.codec.continuous is not None, her, task)
    else:
        draws = read_space(file, algorithm, entry)
    if "target_entropy" in draws and "ent_coef" not in draws and not task.learns_temperature:
        raise ValueError(f"{file}, target_entropy: It has no effect with a fixed ent_coef. Pass --hyperparams ent_coef:auto.")
    attributes = _pin_attributes(algorithm, overrides.pinned | overrides.values, entry)
    return Search(algorithm, entry, _unpinned(draws, overrides), file is None, attributes)


def sample_hyperparams(space: SearchSpace, trial: Trial, n_actions: int, n_envs: int, additional_args: dict) -> dict[str, Any]:
    """Draw a trial's hyperparameters, with the signature of the Zoo's samplers. ``n_actions`` is 0 for discrete tasks."""
    if search := vars(trial).get("search"):  # the Zoo hides its manager from samplers, so ours hands this on
        return search.sample(trial)
    return to_hyperparams(space.suggest(trial, continuous=n_actions > 0, her=additional_args["using_her_replay_buffer"]))


def _unpinned(draws: dict[str, Draw], overrides: Overrides) -> dict[str, Draw]:
    free = {name: draw for name, draw in draws.items() if not overrides.sets(*set_by(name))}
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
    """Keep to the parameters of those trials that admit no others."""
    trials = trial.study.get_trials(deepcopy=False) if isinstance(trial, Trial) else []
    begun = {name for other in trials if trial_attributes(other)["closes_space"] for name in other.params}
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
