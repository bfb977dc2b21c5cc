"""``sb3-maxent plot``: the Q-function of a trained agent, with its policy's samples."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

from sb3_maxent.cli import common

# These are empty by default, so that it shows whether one was given.
EPISODE_FLAGS = ("steps", "n_timesteps", "stochastic", "env_kwargs")
WITHOUT_Q = ("cem", "ppo_kl", "a2c", "ars", "ppo", "ppo_lstm", "trpo")


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent plot",
        description="Draw the Q-function and the policy's samples at some states of an episode, or at given states. "
        "A run on MultiGoal gets the picture of the paper, with rollouts, unless --axes or a flag of the episode is given.",
    )
    parser.add_argument(
        "path",
        type=Path,
        nargs="?",
        metavar="RUN_FOLDER_OR_ZIP",
        help="a model's zip, a Zoo run, or a log folder (its newest run on --env or MultiGoal, or else its newest run)",
    )
    common.add_output_arguments(parser, "a PNG, SVG or PDF file (default: q_function.png or multigoal.png beside the model)")
    parser.add_argument(
        "--state",
        nargs="+",
        action="append",
        metavar="X",
        help="the numbers of an observation to draw; repeat it for more (MultiGoal's default: -2.5 0, 0 0 and 2.5 2.5)",
    )
    parser.add_argument(
        "--axes",
        type=int,
        nargs="+",
        action="extend",
        metavar="INDEX",
        help="the action's entries to draw Q along (default: the first 8)",
    )
    parser.add_argument("--skill", type=int, help=common.SKILL_HELP)
    parser.add_argument("--n-rollouts", type=int, help="episodes to play in MultiGoal's picture (default: 200)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the episodes and samples (default: %(default)s)")
    episode = parser.add_argument_group("the episode")
    episode.add_argument(
        "--steps", type=int, nargs="+", action="extend", help="its states to draw (default: the first, middle and last)"
    )
    episode.add_argument("-n", "--n-timesteps", type=int, help="most steps to play (default: 1000)")
    episode.add_argument("--stochastic", action="store_true", default=None, help="play with sampled actions")
    common.add_env_arguments(parser)
    args = parser.parse_args(argv)
    try:
        _read_states(args)
    except ValueError as error:
        parser.error(f"argument --state: {error}")
    if args.path is None:
        parser.error("the following arguments are required: RUN_FOLDER_OR_ZIP")
    if args.state and (flags := _episode_flags(args)):
        parser.error(f"no episode is played for --state, so {flags[0]} has no effect. Leave one of them out.")
    return args


def _read_states(args: argparse.Namespace) -> None:
    """Turn the states into numbers. ``--state`` takes any count of them, and so also a path that follows it."""
    if args.state and args.path is None:
        args.path = next((Path(words.pop()) for words in args.state if not _is_number(words[-1])), None)
    args.state = args.state and [[float(word) for word in words] for words in args.state]


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _episode_flags(args: argparse.Namespace) -> list[str]:
    return [f"--{name.replace('_', '-')}" for name in EPISODE_FLAGS if getattr(args, name) not in (None, [])]


@common.one_line_errors()
def plot(argv: list[str]) -> None:
    args = parse_arguments(argv)
    path = common.existing_path(args.path)

    from matplotlib.backend_bases import FigureCanvasBase

    from sb3_maxent.algorithms.diayn import using_skill
    from sb3_maxent.saving.finding import open_model
    from sb3_maxent.saving.run_folder import read_settings

    source = _find_source(path, args.env)
    run = read_settings(source.parent, "args.yml")
    if run.get("algo") in WITHOUT_Q:
        raise ValueError(f"{source} is a model of {run['algo']}, which learns no Q-function, so there is none to draw.")
    model = open_model(source)
    is_multigoal = _is_multigoal_model(model, args.env or run.get("env")) and not (args.axes or _episode_flags(args))
    name, draw = ("multigoal", _multigoal_picture) if is_multigoal else ("q_function", _q_picture)
    kinds = FigureCanvasBase.get_supported_filetypes()
    output = common.output_file(args, source, name, [".png", *(f".{kind}" for kind in kinds if kind != "png")])
    with using_skill(model, args.skill):
        figure, remark = draw(model, source, args)
    output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(output)
    print(remark)
    print(f"Wrote {output}")


def _find_source(path: Path, env_id: str | None) -> Path:
    """Of a log folder, take the newest run on this environment. Without one, a run on MultiGoal goes first."""
    from sb3_maxent.plots.multigoal import ENV_ID
    from sb3_maxent.saving.run_folder import find_model, locate_model, settings_folder

    if not path.is_dir() or settings_folder(path):
        return locate_model(path)
    if env_id:
        return find_model(path, env_id)
    with suppress(ValueError):
        return find_model(path, ENV_ID)
    models = []
    for arguments in path.rglob("*/args.yml"):
        with suppress(ValueError):  # a run that has no model yet
            models.append(locate_model(arguments.parents[1]))
    return max(models, key=lambda model: model.stat().st_mtime) if models else locate_model(path)


def _is_multigoal_model(model: Any, env_id: str | None) -> bool:
    """Whether MultiGoal's picture suits the model. Outside a run, only its spaces tell what it was trained on."""
    from sb3_maxent.envs.multigoal import MultiGoalEnv
    from sb3_maxent.plots.multigoal import ENV_ID, has_multigoal_spaces

    is_its_task = env_id == ENV_ID if env_id else model.observation_space == MultiGoalEnv().observation_space
    return is_its_task and has_multigoal_spaces(model) and not model.policy.is_recurrent


def _multigoal_picture(model: Any, source: Path, args: argparse.Namespace) -> tuple[Any, str]:
    from sb3_maxent.envs.multigoal import GOAL_NAMES
    from sb3_maxent.plots.multigoal import STATES, goal_shares, plot_multigoal

    n_rollouts = 200 if args.n_rollouts is None else args.n_rollouts
    for numbers in args.state or []:
        _observation(numbers, model.observation_space)
    figure = plot_multigoal(model, args.state or STATES, n_rollouts, args.seed)
    shares = zip(GOAL_NAMES, goal_shares(model, n_rollouts, args.seed), strict=True)
    return figure, f"Goals reached by {source}: " + ", ".join(f"{name} {share:.0%}" for name, share in shares)


def _q_picture(model: Any, source: Path, args: argparse.Namespace) -> tuple[Any, str]:
    from sb3_maxent.plots.q_picture import plot_q_along_episode, plot_q_at_states

    if args.n_rollouts is not None:
        raise ValueError("--n-rollouts belongs to MultiGoal's picture, and this one has no rollouts. Leave it out.")
    remark = f"Drew {source} at step {model.num_timesteps}"
    if args.state:
        states = [_observation(numbers, model.observation_space) for numbers in args.state]
        return plot_q_at_states(model, states, args.axes, args.seed), remark
    n_timesteps = 1000 if args.n_timesteps is None else args.n_timesteps
    with common.open_env(args, source) as env:
        return plot_q_along_episode(model, env, args.steps, args.axes, not args.stochastic, args.seed, n_timesteps), remark


def _observation(numbers: list[float], space: Any) -> Any:
    """A state may lie beyond a Box's bounds, where a network still has values."""
    import numpy as np
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        raise ValueError("--state cannot give a Dict observation. Choose states of an episode with --steps.")
    if len(numbers) != (size := int(np.prod(space.shape))) or not np.isfinite(numbers).all():
        raise ValueError(f"--state needs {size:,} finite number(s) for this model's observation, not {numbers}.")
    given = np.reshape(numbers, space.shape)
    obs = given.astype(space.dtype)
    if obs.dtype.kind != "f" and not ((obs == given).all() and space.contains(obs)):
        raise ValueError(f"--state {numbers} is no observation of {space}.")
    return obs
