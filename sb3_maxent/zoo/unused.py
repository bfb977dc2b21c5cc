"""The Zoo takes some settings and then does not use them. They are refused, or named if the run is right without them."""

from collections.abc import Callable
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.zoo.algos import ZOO_ALGOS
from sb3_maxent.zoo.cleaning import policy_class
from sb3_maxent.zoo.overrides import named_by
from sb3_maxent.zoo.typography import letters

NOTE = "Note: "
# Flags, and the values with which they ask for nothing.
SEARCH_FLAGS = dict(n_trials=500, n_jobs=1, sampler="tpe", pruner="median", n_startup_trials=10)
SEARCH_FLAGS |= dict.fromkeys(["max_total_trials", "n_evaluations", "optimization_log_path"])
TRACKING_FLAGS: dict[str, Any] = dict(wandb_project_name="sb3", wandb_entity=None, wandb_group=None, wandb_tags=[])
RUN_FLAGS = dict(trained_agent="", save_freq=-1, save_replay_buffer=False)
LOGGING_FLAGS = dict(eval_freq=25000, log_interval=-1, progress=False)


def note(text: str) -> None:
    """Tell the user what has become of a setting. A sweep passes on these lines, and no others of the Zoo."""
    print(f"{NOTE}{text}")


def check_flags(manager: ExperimentManager) -> None:
    """Go through the flags of ``train`` that the others, or the algorithm, leave without effect."""
    args, is_search = vars(manager.args), manager.optimize_hyperparameters

    def given(flags: dict[str, Any]) -> str:
        return " and ".join(f"--{name.replace('_', '-')}" for name, off in flags.items() if args.get(name, off) != off)

    if not is_search and (flags := given(SEARCH_FLAGS)):
        raise ValueError(f"{flags} would have no effect without -optimize.")
    if not args.get("track") and (flags := given(TRACKING_FLAGS)):
        note(f"Without --track, this run does not use {flags}.")
    if is_search and (flags := given(RUN_FLAGS)):
        raise ValueError(
            f"{flags} cannot go with -optimize, whose trials start anew. --optimization-log-path keeps their models."
        )
    if is_search and manager.study_name and not manager.storage:
        raise ValueError("--study-name needs --storage, or the study is neither continued nor kept.")
    if args.get("n_timesteps") == 0:
        raise ValueError("-n 0 would train for the entry's whole n_timesteps. For no steps, pass --hyperparams n_timesteps:0.")
    if is_search and (flags := given(LOGGING_FLAGS | ({"n_trials": 500} if manager.max_total_trials is not None else {}))):
        note(f"This search does not use {flags}.")
    if manager.save_replay_buffer and not hasattr(ZOO_ALGOS[manager.algo], "save_replay_buffer"):
        note(f"{manager.algo} has no replay buffer for --save-replay-buffer.")


def check_study_is_used(manager: ExperimentManager) -> None:
    if (manager.storage or manager.study_name) and not manager.optimize_hyperparameters and manager.trial_id is None:
        raise ValueError(
            "--storage and --study-name have no effect alone. Add --trial-id best to train the study's best trial, "
            "or -optimize to search."
        )


def check_not_overruled(manager: ExperimentManager, hyperparams: dict[str, Any]) -> None:
    """``-n`` and ``--env-kwargs`` beat the keys of the same meaning."""
    chosen = named_by(manager.custom_hyperparams or {})
    for flag, key, value in (
        ("-n", "n_timesteps", max(manager.n_timesteps, 0)),
        ("--env-kwargs", "env_kwargs", manager.env_kwargs),
    ):
        if value and letters(key) in chosen and hyperparams.get(key) != value:
            raise ValueError(f"{key} is given twice, by {flag} and by --hyperparams. Remove one.")
    if manager.env_kwargs and (dropped := [key for key in hyperparams.get("env_kwargs", ()) if key not in manager.env_kwargs]):
        note(f"--env-kwargs replaces all of the entry's env_kwargs, so the env does not get {', '.join(dropped)}.")


def check_trained_policy(
    original: Callable[..., Any], manager: ExperimentManager, hyperparams: dict[str, Any], env: VecEnv
) -> Any:
    """With ``-i``, the Zoo drops ``policy`` and ``policy_kwargs``: the weights fit only the model's own."""
    wanted = {"policy": hyperparams["policy"], **(hyperparams.get("policy_kwargs") or {})}
    model = original(manager, hyperparams, env)
    if manager.algo in ZOO_ALGOS:
        wanted["policy"] = policy_class(wanted["policy"], ZOO_ALGOS[manager.algo])
        kept = {"policy": model.policy_class, "net_arch": getattr(model.policy, "net_arch", None), **model.policy_kwargs}
        names = [key if key == "policy" else f"policy_kwargs.{key}" for key in wanted if wanted[key] != kept.get(key)]
        if chosen := [name for name in names if letters(name) in named_by(manager.custom_hyperparams or {})]:
            raise ValueError(f"{manager.trained_agent} has another {chosen[0]}, which -i cannot change. Leave it out.")
        if names:
            note(f"The model keeps its own {', '.join(names)}, in place of the entry's.")
    return model
