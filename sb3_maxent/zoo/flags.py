"""
The Zoo's command line: ``--hyperparams`` as people type it, our own flags, and checks of the Zoo's.

The Zoo takes some flags and then does not use them. They are refused, or named if the run is right without them.
"""

import argparse
import re
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from pathlib import Path
from typing import Any, get_args, get_origin

from rl_zoo3.utils import StoreDict
from stable_baselines3.common.monitor import Monitor

from sb3_maxent.checks import MISREAD_NUMBER, check_env_kwargs, check_given_once
from sb3_maxent.zoo.algos import ZOO_ALGOS, Algorithm
from sb3_maxent.zoo.cleaning import known_keys, path_keys
from sb3_maxent.zoo.continuing import read_trained_model
from sb3_maxent.zoo.resolving import Overrides
from sb3_maxent.zoo.search_spaces import to_hyperparams
from sb3_maxent.zoo.trials import BEST, check_no_password, find_trial, pinned_values
from sb3_maxent.zoo.values import BOOLEANS, letters

# Where one number is wanted, 0,5 is no pair either.
NOT_PYTHON_NUMBER = re.compile(rf"[-+]?[\d.]+(,[\d.]+)+|{MISREAD_NUMBER.pattern}")
# Of each of these groups, enjoy would obey one flag and ignore the others.
RIVAL_FLAGS = (("--load-best", "--load-checkpoint", "--load-last-checkpoint"), ("--deterministic", "--stochastic"))
# Flags, and the values with which they ask for nothing.
SEARCH_FLAGS = dict(n_trials=500, n_jobs=1, sampler="tpe", pruner="median", n_startup_trials=10)
SEARCH_FLAGS |= dict.fromkeys(["max_total_trials", "n_evaluations", "optimization_log_path"])
TRACKING_FLAGS: dict[str, Any] = dict(wandb_project_name="sb3", wandb_entity=None, wandb_group=None, wandb_tags=[])
RUN_FLAGS = dict(trained_agent="", save_freq=-1, save_replay_buffer=False)
LOGGING_FLAGS = dict(eval_freq=25000, log_interval=-1, progress=False)


def read_overrides(command: Any, values: dict[str, Any] | None) -> Overrides:
    """
    Return what a command asks for beside its entry, with the trial and the model that it names.

    :param command: The arguments of the Zoo's ``train``, or its manager, which has them under the same names
    :param values: Those of ``--hyperparams``
    """
    values, trial = values or {}, None if command.trial_id is None else find_trial(command)
    return Overrides(
        values,
        trial={} if trial is None else to_hyperparams(trial.params),
        pinned={} if trial is None else pinned_values(trial, values),
        n_timesteps=command.n_timesteps,
        env_kwargs=command.env_kwargs or {},
        model=read_trained_model(command.trained_agent) if Path(command.trained_agent).is_file() else None,
    )


def check_flags(namespace: argparse.Namespace) -> list[str]:
    """Refuse those flags of ``train`` that the others leave without effect, and return a note on the harmless ones."""
    args, notes = vars(namespace), []
    is_search = args.get("optimize_hyperparameters")

    def given(flags: dict[str, Any]) -> str:
        return " and ".join(f"--{name.replace('_', '-')}" for name, off in flags.items() if args.get(name, off) != off)

    if not is_search and (flags := given(SEARCH_FLAGS)):
        raise ValueError(f"{flags} would have no effect without -optimize.")
    if is_search and (flags := given(RUN_FLAGS)):
        raise ValueError(
            f"{flags} cannot go with -optimize, whose trials start anew. --optimization-log-path keeps their models."
        )
    if is_search and args["study_name"] and not args["storage"]:
        raise ValueError("--study-name needs --storage, or the study is neither continued nor kept.")
    if args.get("n_timesteps") == 0:
        raise ValueError("-n 0 would train for the entry's whole n_timesteps. For no steps, pass --hyperparams n_timesteps:0.")
    if not args.get("track") and (flags := given(TRACKING_FLAGS)):
        notes.append(f"Without --track, this run does not use {flags}.")
    if is_search and (flags := given(LOGGING_FLAGS | ({} if args["max_total_trials"] is None else {"n_trials": 500}))):
        notes.append(f"This search does not use {flags}.")
    if args.get("save_replay_buffer") and not hasattr(ZOO_ALGOS[args["algo"]], "save_replay_buffer"):
        notes.append(f"{args['algo']} has no replay buffer for --save-replay-buffer.")
    return notes


def check_study_is_used(namespace: argparse.Namespace) -> None:
    args = vars(namespace)
    if (args.get("storage") or args.get("study_name")) and not args["optimize_hyperparameters"] and args["trial_id"] is None:
        raise ValueError(
            "--storage and --study-name have no effect alone. Add --trial-id best to train the study's best trial, "
            "or -optimize to search."
        )


def check_search_space(args: argparse.Namespace) -> None:
    """Refuse ``--search-space`` where it would have no effect."""
    if "search_space" in vars(args) and args.algo not in ZOO_ALGOS:
        raise ValueError(f"--search-space works only with the algorithms of sb3_maxent, and {args.algo} is not one.")
    if "search_space" in vars(args) and not args.optimize_hyperparameters:
        raise ValueError("--search-space has no effect without -optimize. Leave it out: --trial-id does not need it.")


def adapt_parser(original: Callable[..., None], action: StoreDict, name: str, value: Any) -> None:
    """
    Change the parsers of the Zoo's ``train`` and ``enjoy``, which are local variables there.

    This wraps ``StoreDict.__setattr__``: argparse sets an action's ``container`` as it adds the action to a parser.
    """
    original(action, name, value)
    if name != "container":
        return
    flags = value._option_string_actions
    if action.dest == "hyperparams" and (trial_id := flags.get("--trial-id")):
        trial_id.type, trial_id.help = trial_number, f"Train with the values of this trial of the study: a number, or {BEST}"
        about = "With -optimize and an algorithm of sb3_maxent, a YAML file of the parameters to search"
        value.add_argument("--search-space", metavar="FILE", default=argparse.SUPPRESS, help=about)
        if chosen_algo() in ZOO_ALGOS:
            flags["--storage"].type, flags["--truncate-last-trajectory"].type = storage, truth_value
    elif "--reward-log" in flags and chosen_algo() in ZOO_ALGOS:
        flags["--reward-log"].type = folder_without_logs
        flags["--norm-reward"].__class__ = RefuseNormReward
        for rivals in RIVAL_FLAGS:
            value.add_mutually_exclusive_group()._group_actions.extend(flags[flag] for flag in rivals)


class RefuseNormReward(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> None:
        parser.error("--norm-reward would have no effect: enjoy always reports the env's own rewards. Leave it out.")


def chosen_algo(default: str | None = None) -> str | None:
    """``--algo`` may come later on the command line than the flag that needs it."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--algo", nargs="?", default=default)
    return parser.parse_known_args()[0].algo


def trial_number(text: str) -> int | str:
    try:
        return BEST if text.strip().lower() == BEST else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a trial's number nor {BEST}") from None


def storage(text: str) -> str:
    """This is checked while parsing, since ``--track`` uploads the flags right after."""
    try:
        return check_no_password(text)
    except ValueError as error:  # for which argparse would print the value
        raise argparse.ArgumentTypeError(str(error)) from None


def truth_value(text: str) -> bool:
    """The Zoo takes any text for true, even ``False``."""
    if (value := (BOOLEANS | {"1": True, "0": False, "": False}).get(text.lower())) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return value


def folder_without_logs(text: str) -> str:
    if text and (taken := next(Path(text).glob(f"*.{Monitor.EXT}"), None)):
        raise argparse.ArgumentTypeError(f"{taken} exists, and would be replaced. Name another folder")
    return text


def store_pairs(
    original: Callable[..., None], action: StoreDict, parser: Any, namespace: Any, values: list[str], option: str | None = None
) -> None:
    """Add to the pairs of an earlier use of the flag, which the Zoo would forget, and refuse those with two readings."""
    if (algo := chosen_algo(getattr(namespace, "algo", None))) not in ZOO_ALGOS:
        return original(action, parser, namespace, values, option)
    words = vars(action)["words"] = [*(vars(action)["words"] if getattr(namespace, action.dest, None) else ()), *values]
    if action.dest == "hyperparams":
        namespace.hyperparams = read_hyperparams(partial(original, action, parser), ZOO_ALGOS[algo], words)
    else:
        check_env_kwargs(action.option_strings[0], words)
        original(action, parser, namespace, words, option)


def read_hyperparams(store: Callable[..., None], algorithm: Algorithm, words: list[str]) -> dict[str, Any]:
    """Take as text each ``--hyperparams`` value that is not Python, so that ``ent_coef:auto`` needs no inner quotes."""

    def python_or_text(text: str) -> Any:
        try:
            store(parsed := argparse.Namespace(), [f"value:{text}"])
        except (NameError, SyntaxError, AttributeError):
            return text
        value = parsed.hyperparams["value"]
        return text if value is all else value  # as in offline_updates:all

    numeric = {letters(key) for key, parameter in known_keys(algorithm).items() if takes_one_number(parameter)}
    pairs, stored = quote_paths(words, path_keys(algorithm)), {}
    check_given_once("--hyperparams", pairs, letters)
    for pair in pairs:
        key, _, text = pair.partition(":")
        is_text = letters(key) in numeric and NOT_PYTHON_NUMBER.fullmatch(text.strip())
        stored[key] = text if is_text else python_or_text(text)
    return stored


def takes_one_number(parameter: Parameter) -> bool:
    """Whether the annotation admits a lone number, as ``int | None`` does and ``list[int]`` does not."""
    annotation = parameter.annotation
    members = () if get_origin(annotation) in (list, tuple) else get_args(annotation)
    return any(member in (int, float) for member in (annotation, *members))


def quote_paths(words: list[str], keys: list[str]) -> list[str]:
    """Make a Python string of each path, as typed. Evaluated, ``2024/1`` would be a number and ``'C:\\new'`` two lines."""
    pairs: list[tuple[str, str, bool]] = []  # key, text, and whether that is a path
    for word in words:
        if ":" not in word and pairs and pairs[-1][2]:  # the shell split an unquoted path at a space
            key, start, _ = pairs.pop()
            word = f"{key}:{start} {word}"
        key, _, text = word.partition(":")
        pairs.append((key, text, letters(key) in map(letters, keys)))
    return [f"{key}:{repr(unquoted(text)) if is_path else text}" for key, text, is_path in pairs]


def unquoted(text: str) -> str:
    match = re.fullmatch(r"r?(['\"])(.*)\1|[\u2018\u201c](.*)[\u2019\u201d]", text.strip())
    return text if match is None else match[2] or match[3] or ""
