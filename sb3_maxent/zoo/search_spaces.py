"""What ``-optimize`` searches, and how a trial's parameters become hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from optuna import Trial

# Draws the parameter of the given name. The name "a.b" stands for the key "b" of the dictionary "a".
Draw = Callable[[Trial, str], Any]


def log_uniform(low: float, high: float) -> Draw:
    return lambda trial, name: trial.suggest_float(name, low, high, log=True)


def one_of(*choices: float | str) -> Draw:
    return lambda trial, name: trial.suggest_categorical(name, choices)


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

    always: dict[str, Draw]
    continuous: dict[str, Draw] = field(default_factory=dict)

    def suggest(self, trial: Trial, continuous: bool, her: bool) -> dict[str, Any]:
        """Draw the parameters of one trial, in the form in which the study stores them."""
        draws = self.always | (self.continuous if continuous else {}) | (HER if her else {})
        return {name: draw(trial, name) for name, draw in draws.items()}


def to_hyperparams(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """Turn the parameters of a trial, new or stored, into the algorithm's keyword arguments."""
    hyperparams: dict[str, Any] = {}
    for name, value in sampled_params.items():
        if name == "one_minus_gamma":
            name, value = "gamma", 1 - value
        elif name == "policy_kwargs.net_arch":
            value = [int(width) for width in value.split("x")]
        group, _, key = name.rpartition(".")
        (hyperparams.setdefault(group, {}) if group else hyperparams)[key] = value
    return hyperparams


# The number of updates per step is left to the YAML file: it sets what a trial costs, and it defines some presets.
OFF_POLICY = {
    "learning_rate": log_uniform(5e-5, 3e-3),
    "one_minus_gamma": log_uniform(1e-3, 5e-2),
    "tau": log_uniform(1e-3, 5e-2),
    "batch_size": one_of(64, 128, 256, 512),
    "policy_kwargs.net_arch": one_of("64x64", "128x128", "256x256"),
}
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
CQL = SearchSpace(OFF_POLICY | {"critic_learning_rate": log_uniform(5e-5, 3e-3), "conservative_weight": log_uniform(0.05, 20)})
SQIL = SearchSpace(OFF_POLICY | {"ent_coef": log_uniform(0.003, 1)})
SAC_HIERARCHY = SearchSpace(OFF_POLICY | {"latent_hold": one_of(1, 2, 3, 5)})
DIAYN = SearchSpace(OFF_POLICY | {"ent_coef": log_uniform(0.01, 1)})
VDS = SearchSpace(OFF_POLICY | {"n_candidates": one_of(64, 256, 1024), "disagreement": one_of("std", "variance")})
SQL = SearchSpace(OFF_POLICY, continuous=SVGD)
SQL_LSTM = SearchSpace(OFF_POLICY | MEMORY, continuous=SVGD)
# The paper copies its target network, so tau stays as it is.
SQL_PAPER = SearchSpace(
    {name: draw for name, draw in OFF_POLICY.items() if name != "tau"} | REWARD_SCALE,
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
