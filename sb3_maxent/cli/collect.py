"""``sb3-maxent collect``: record a dataset with a trained agent."""

import argparse
from contextlib import closing
from pathlib import Path
from typing import Any

from sb3_maxent.cli.common import (
    add_env_arguments,
    add_model_arguments,
    add_overwrite_argument,
    existing_path,
    one_line_errors,
)


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent collect",
        description="Record a dataset with the model of any Zoo run, in the environment's own units.",
    )
    add_model_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DATA", help="an .npz file, or else a Minari dataset's folder"
    )
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument("-n", "--n-timesteps", type=positive, default=10_000, help="steps to record (default: %(default)s)")
    amount.add_argument("--n-episodes", type=positive, help="whole episodes to record, instead")
    parser.add_argument("--deterministic", action="store_true", help="take the deterministic actions (default: sample them)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the episodes and the samples (default: %(default)s)")
    add_overwrite_argument(parser)
    add_env_arguments(parser)
    return parser.parse_args(argv)


def positive(text: str) -> int:
    """A count, which may be written like ``1e5``."""
    if not (float(text).is_integer() and float(text) > 0):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least 1")
    return int(float(text))


def collect(path: Path, args: argparse.Namespace) -> None:
    from sb3_maxent.algorithms.diayn import using_skill
    from sb3_maxent.datasets import record, save_dataset
    from sb3_maxent.datasets.storage import check_destination
    from sb3_maxent.saving.run_folder import locate_model
    from sb3_maxent.zoo.playing import make_run_env, open_run_model

    source = locate_model(path)
    model: Any = open_run_model(source)
    n_steps = None if args.n_episodes else args.n_timesteps
    with closing(make_run_env(source.parent, args.env, dict(args.env_kwargs), args.gym_packages)) as env:
        output = check_destination(args.output, args.overwrite, env.unwrapped.observation_space, env.unwrapped.action_space)
        if env.action_space != model.action_space:
            raise ValueError(f"The model has the actions {model.action_space}, but the environment has {env.action_space}.")
        with using_skill(model, args.skill):
            data = record(env, model, n_steps, args.n_episodes, args.seed, args.deterministic)
    save_dataset(data, output, args.overwrite)
    print(summary(data["episode_returns"]))
    print(f"Wrote {len(data['rewards']):,} steps to {output}, from {source} at step {model.num_timesteps}")


def summary(returns: Any) -> str:
    if len(returns) == 0:
        return "No episode ended, so there is no mean return."
    count = f"{len(returns):,} whole episode{'s' if len(returns) > 1 else ''}"
    return f"Mean return {returns.mean():.2f} +/- {returns.std():.2f} over {count}."


def main(argv: list[str]) -> None:
    args = parse_arguments(argv)
    with one_line_errors():
        collect(existing_path(args.path), args)
