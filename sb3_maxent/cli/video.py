"""``sb3-maxent video``: an episode of a trained agent, with its reward, soft value and entropy."""

import argparse
from contextlib import closing
from pathlib import Path

from sb3_maxent.cli.common import (
    add_env_arguments,
    add_model_arguments,
    add_overwrite_argument,
    existing_path,
    one_line_errors,
    output_file,
)


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent video",
        description="Record an episode, with reward, soft value and entropy plotted under the frames. It needs no display.",
    )
    add_model_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, help="an .mp4 or .gif file, or a folder (default: an MP4 beside the model)"
    )
    add_overwrite_argument(parser)
    parser.add_argument("-n", "--n-timesteps", type=int, default=1000, help="most steps to record (default: %(default)s)")
    parser.add_argument("--stochastic", action="store_true", help="sample the actions (default: the deterministic ones)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the episode (default: %(default)s)")
    add_env_arguments(parser)
    return parser.parse_args(argv)


def record(path: Path, args: argparse.Namespace) -> None:
    from sb3_maxent.plots.video import ENCODERS, record_video
    from sb3_maxent.saving.finding import open_model
    from sb3_maxent.saving.run_folder import locate_model
    from sb3_maxent.zoo.playing import make_run_env

    source = locate_model(path)
    model = open_model(source)
    output = output_file(args, source, "video" if path.is_dir() else path.stem, list(ENCODERS))
    env_kwargs = {"render_mode": "rgb_array"} | dict(args.env_kwargs)
    with closing(make_run_env(source.parent, args.env, env_kwargs, args.gym_packages)) as env:
        episode = record_video(model, env, output, not args.stochastic, args.seed, args.n_timesteps, args.skill)
    note = "" if episode.is_complete else " The episode had not ended: raise -n to see more of it."
    print(f"Return {sum(episode.rewards):.2f} in {len(episode.rewards)} steps.{note}")
    print(f"Wrote {output}, from {source} at step {model.num_timesteps}")


def main(argv: list[str]) -> None:
    args = parse_arguments(argv)
    with one_line_errors():
        record(existing_path(args.path), args)
