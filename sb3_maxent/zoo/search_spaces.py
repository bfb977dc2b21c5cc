"""What ``-optimize`` searches, and how a trial's parameters become hyperparameters."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gymnasium.spaces import Space
from optuna import Trial

from sb3_maxent.algorithms.recipe import update_frequency
from sb3_maxent.checks import check_number, constructor_parameters
from sb3_maxent.spaces import ActionCodec, make_codec
from sb3_maxent.zoo.values import letters

# Draws the parameter of the given name. The name "a.b" stands for the key "b" of the dictionary "a".
Draw = Callable[[Trial, str], Any]
# The parameters that are no hyperparameters themselves, and those that they set.
STANDS_FOR = {"one_minus_gamma": ("gamma",), "updates_per_step": ("train_freq", "gradient_steps")}


@dataclass(frozen=True)
class Task:
    """
    What a study tunes, for the parameters whose range depends on it.

    :param hyperparams: The algorithm's arguments before tuning, with its defaults
    :param codec: That of the env's actions
    :param n_envs: The number of envs
    :param n_timesteps: The length of a trial
    """

    hyperparams: dict[str, Any]
    codec: ActionCodec
    n_envs: int
    n_timesteps: int

    @classmethod
    def of(cls, algorithm: type, hyperparams: dict[str, Any], action_space: Space, n_envs: int, n_timesteps: int) -> "Task":
        defaults = {name: parameter.default for name, parameter in constructor_parameters(algorithm).items()}
        has_recipe = hyperparams.get("recipe", getattr(algorithm, "has_recipe", False))
        if has_recipe and not hyperparams.keys() & {"train_freq", "gradient_steps"}:
            defaults |= update_frequency(n_envs)
        return cls(defaults | hyperparams, make_codec(action_space), n_envs, n_timesteps)

    @property
    def learns_temperature(self) -> bool:
        return str(self.hyperparams.get("ent_coef")).startswith("auto")


@dataclass(frozen=True)
class Fitted:
    """A parameter that depends on the task. ``fit`` returns its draw, or ``None`` where it is invalid or has no effect."""

    fit: Callable[[Task], Draw | None]


def uniform(low: float, high: float) -> Draw:
    return lambda trial, name: trial.suggest_float(name, low, high)


def log_uniform(low: float, high: float) -> Draw:
    return lambda trial, name: trial.suggest_float(name, low, high, log=True)


def one_of(*choices: float | str) -> Draw:
    return lambda trial, name: trial.suggest_categorical(name, choices)


def without(parameters: Mapping[str, Draw | Fitted], *names: str) -> dict[str, Draw | Fitted]:
    return {name: draw for name, draw in parameters.items() if name not in names}


def n_step_returns(task: Task) -> Draw | None:
    """A buffer of the user's choice, such as that of HER, may not sum rewards, or may have been told how many to sum."""
    buffer_kwargs = task.hyperparams["replay_buffer_kwargs"] or {}
    is_standard = task.hyperparams["replay_buffer_class"] is None and not buffer_kwargs.keys() & {"n_steps", "gamma"}
    return one_of(1, 2, 3, 5) if is_standard else None


def updates_per_step(task: Task) -> Draw | None:
    """The range lies around the entry's own ratio, which sets what a trial costs and defines presets such as DroQ."""
    frequency, n_updates, offline = (task.hyperparams[key] for key in ("train_freq", "gradient_steps", "offline_updates"))
    period, unit = frequency if isinstance(frequency, tuple) else (frequency, "step")
    if unit != "step" or period < 1 or n_updates == 0 or offline == "all" or int(offline) >= task.n_timesteps:
        return None
    ratio = task.n_envs if n_updates < 0 else n_updates / period
    return log_uniform(ratio / 4, ratio * 2)


def target_entropy(task: Task) -> Draw | None:
    """The range, in nats, lies around ``"auto"``. With hybrid actions the target is that of the continuous part."""
    if not task.learns_temperature:
        return None
    if (box := task.codec.continuous) is not None:
        return uniform(-2 * box.dim, -box.dim / 10)
    return uniform(0.05 * task.codec.max_entropy, 0.8 * task.codec.max_entropy)


HER = {
    "replay_buffer_kwargs.n_sampled_goal": one_of(1, 2, 4, 8),
    "replay_buffer_kwargs.goal_selection_strategy": one_of("future", "final", "episode"),
}


@dataclass(frozen=True)
class SearchSpace:
    """
    The parameters to draw for one Zoo name. Every combination must be valid: the Zoo ends a study when a constructor fails.

    :param always: Drawn for every task
    :param continuous: Also drawn when the actions are a Box
    """

    always: Mapping[str, Draw | Fitted]
    continuous: Mapping[str, Draw | Fitted] = field(default_factory=dict)

    def draws(self, continuous: bool, her: bool, task: Task | None = None) -> dict[str, Draw]:
        """Return the parameters that apply. Without a task, those that depend on one are left out."""
        parameters = {**self.always, **(self.continuous if continuous else {}), **(HER if her else {})}
        fitted = {name: _fit(draw, task) for name, draw in parameters.items()}
        return {name: draw for name, draw in fitted.items() if draw is not None}

    def suggest(self, trial: Trial, continuous: bool, her: bool) -> dict[str, Any]:
        """Draw the parameters of one trial, in the form in which the study stores them."""
        return {name: draw(trial, name) for name, draw in self.draws(continuous, her).items()}


def _fit(draw: Draw | Fitted, task: Task | None) -> Draw | None:
    if not isinstance(draw, Fitted):
        return draw
    return None if task is None else draw.fit(task)


def set_by(name: str) -> set[str]:
    """Return the ``letters`` of the hyperparameters that a parameter sets."""
    return {letters(key) for key in STANDS_FOR.get(name, (name,))}


def to_hyperparams(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """Turn the parameters of a trial, new or stored, into the algorithm's keyword arguments."""
    hyperparams: dict[str, Any] = {}
    for name, value in sampled_params.items():
        if name == "one_minus_gamma":
            hyperparams["gamma"] = 1 - check_number(name, value, 0, 1)
        elif name == "updates_per_step":
            ratio = check_number(name, value, 0, ends="()")
            hyperparams |= {"train_freq": max(round(1 / ratio), 1), "gradient_steps": max(round(ratio), 1)}
        else:
            if name == "policy_kwargs.net_arch" and re.fullmatch(r"\d+(x\d+)*", str(value)):
                value = [int(width) for width in str(value).split("x")]
            group, _, key = name.rpartition(".")
            (hyperparams.setdefault(group, {}) if group else hyperparams)[key] = value
    return hyperparams


# Optuna refuses to continue a study whose choices have changed, so those of a released parameter must stay as they are.
OFF_POLICY: dict[str, Draw | Fitted] = {
    "learning_rate": log_uniform(5e-5, 3e-3),
    "one_minus_gamma": log_uniform(1e-3, 5e-2),
    "tau": log_uniform(1e-3, 5e-2),
    "batch_size": one_of(64, 128, 256, 512),
    "policy_kwargs.net_arch": one_of("64x64", "128x128", "256x256"),
    "n_steps": Fitted(n_step_returns),
    "updates_per_step": Fitted(updates_per_step),
    "target_entropy": Fitted(target_entropy),
}
# For a space that draws a fixed temperature.
FIXED_TEMPERATURE = without(OFF_POLICY, "target_entropy")
SVGD = {"n_particles": one_of(8, 16, 32), "sampler_batch_size": one_of(16, 32, 64)}
MEMORY = {
    "policy_kwargs.lstm_hidden_size": one_of(32, 64, 128),
    "window_length": one_of(8, 16, 32, 64),
    "burn_in": one_of(0, 8, 16),
}
# With a fixed temperature the reward scale matters most.
REWARD_SCALE = {"reward_scale": log_uniform(0.1, 300)}

SAC = SearchSpace(OFF_POLICY)
VALUE_SAC = SearchSpace(OFF_POLICY | REWARD_SCALE)
SAC_GMM = SearchSpace(OFF_POLICY | {"policy_kwargs.n_components": one_of(2, 4, 8)})
SAC_LSP = SearchSpace(OFF_POLICY | {"policy_kwargs.n_couplings": one_of(2, 4)})
SAC_LSTM = SearchSpace(OFF_POLICY | MEMORY)
DROQ = SearchSpace(OFF_POLICY | {"policy_kwargs.dropout_rate": log_uniform(1e-4, 0.1)})
XQC = SearchSpace(OFF_POLICY | {"policy_delay": one_of(1, 2, 3)})
# A residual block has eight times the weights of a layer.
FLASHSAC = SearchSpace({**XQC.always, "policy_kwargs.net_arch": one_of("32", "64", "64x64", "128x128")})
DRQ = SearchSpace(OFF_POLICY | {"batch_size": one_of(32, 64, 128, 256), "random_shift": one_of(1, 2, 4)})
SOFT_RAINBOW = SearchSpace(FIXED_TEMPERATURE | {"ent_coef": log_uniform(0.001, 0.1), "munchausen": one_of(0.0, 0.5, 0.9)})
CQL = SearchSpace(OFF_POLICY | {"critic_learning_rate": log_uniform(5e-5, 3e-3), "conservative_weight": log_uniform(0.05, 20)})
SQIL = SearchSpace(FIXED_TEMPERATURE | {"ent_coef": log_uniform(0.003, 1)})
SAC_HIERARCHY = SearchSpace(OFF_POLICY | {"latent_hold": one_of(1, 2, 3, 5)})
# These two replace the rewards when they replay them, so they cannot sum several.
DIAYN = SearchSpace(without(FIXED_TEMPERATURE, "n_steps") | {"ent_coef": log_uniform(0.01, 1)})
VDS = SearchSpace(
    without(OFF_POLICY, "n_steps") | {"n_candidates": one_of(64, 256, 1024), "disagreement": one_of("std", "variance")}
)
SQL = SearchSpace(OFF_POLICY, continuous=SVGD)
SQL_LSTM = SearchSpace(OFF_POLICY | MEMORY, continuous=SVGD)
# The paper copies its target network, so tau stays as it is.
SQL_PAPER = SearchSpace(
    without(OFF_POLICY, "tau") | REWARD_SCALE,
    continuous=SVGD | {"n_value_samples": one_of(8, 16, 32)},
)
CEM = SearchSpace(
    {
        "population_size": one_of(32, 64, 128, 256),
        "elite_fraction": one_of(0.1, 0.2, 0.3),
        "initial_std": log_uniform(0.1, 3),
        "extra_std": log_uniform(0.01, 1),
        "extra_decay_generations": one_of(20, 50, 150),
    }
)
# The solver is left to the YAML file too. L-BFGS ignores the learning rate and the batch size.
PPO_KL = SearchSpace(
    {
        "learning_rate": log_uniform(1e-4, 3e-3),
        "one_minus_gamma": log_uniform(1e-3, 5e-2),
        "gae_lambda": one_of(0.9, 0.95, 0.97, 1.0),
        "target_kl": log_uniform(3e-3, 3e-2),
        "vf_step_size": one_of(0.1, 0.5, 1.0),
        "n_steps": one_of(64, 128, 256, 512),
        "batch_size": one_of(64, 128, 256, 512),
    }
)
