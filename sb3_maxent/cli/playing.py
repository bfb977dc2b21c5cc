"""``video``, ``collect`` and ``export``, which put a trained agent to use."""

import argparse
from importlib import import_module
from typing import Any

from sb3_maxent.cli import common

WRAPPER_KEYS = ("env_wrapper", "vec_env_wrapper", "frame_stack")


@common.one_line_errors()
def video(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent video",
        description="Record an episode, with reward, soft value and entropy plotted under the frames. It needs no display.",
    )
    common.add_model_arguments(parser)
    common.add_output_arguments(parser, "an .mp4 or .gif file, or a folder (default: an MP4 beside the model)")
    parser.add_argument("-n", "--n-timesteps", type=int, default=1000, help="most steps to record (default: %(default)s)")
    parser.add_argument("--stochastic", action="store_true", help="sample the actions (default: the deterministic ones)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the episode (default: %(default)s)")
    common.add_env_arguments(parser)
    args = parser.parse_args(argv)
    path = common.existing_path(args.path)

    from sb3_maxent.plots.video import ENCODERS, record_video
    from sb3_maxent.saving.finding import open_model
    from sb3_maxent.saving.run_folder import locate_model

    source = locate_model(path)
    model = open_model(source)
    output = common.output_file(args, source, "video" if path.is_dir() else path.stem, list(ENCODERS))
    with common.open_env(args, source, render_mode="rgb_array") as env:
        episode = record_video(model, env, output, not args.stochastic, args.seed, args.n_timesteps, args.skill)
    note = "" if episode.is_complete else " The episode had not ended: raise -n to see more of it."
    print(f"Return {sum(episode.rewards):.2f} in {len(episode.rewards)} steps.{note}")
    print(f"Wrote {output}, from {source} at step {model.num_timesteps}")


@common.one_line_errors()
def collect(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent collect",
        description="Record a dataset with the model of any Zoo run, in the environment's own units.",
    )
    common.add_model_arguments(parser)
    common.add_output_arguments(parser, "an .npz file, or else a Minari dataset's folder", required=True, metavar="DATA")
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument("-n", "--n-timesteps", type=positive, default=10_000, help="steps to record (default: %(default)s)")
    amount.add_argument("--n-episodes", type=positive, help="whole episodes to record, instead")
    parser.add_argument("--deterministic", action="store_true", help="take the deterministic actions (default: sample them)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the episodes and the samples (default: %(default)s)")
    common.add_env_arguments(parser)
    args = parser.parse_args(argv)
    path = common.existing_path(args.path)

    from sb3_maxent.algorithms.diayn import using_skill
    from sb3_maxent.datasets import record, save_dataset
    from sb3_maxent.datasets.storage import check_destination
    from sb3_maxent.saving.run_folder import locate_model
    from sb3_maxent.zoo.playing import open_run_model

    source = locate_model(path)
    model: Any = open_run_model(source)
    n_steps = None if args.n_episodes else args.n_timesteps
    with common.open_env(args, source) as env:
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


def positive(text: str) -> int:
    """A count, which may be written like ``1e5``."""
    if not (float(text).is_integer() and float(text) > 0):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least 1")
    return int(float(text))


@common.one_line_errors()
def export(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent export",
        description="Write the deterministic policy as an ONNX graph: a batch of raw observations in, the environment's "
        "actions out, with normalization and action scaling inside. A model's action masks and state are further "
        "inputs. It needs the package's onnx extra.",
    )
    common.add_model_arguments(parser)
    common.add_output_arguments(parser, "an .onnx file, or a folder (default: beside the model)")
    args = parser.parse_args(argv)
    path = common.existing_path(args.path)

    from sb3_maxent.algorithms.diayn import using_skill
    from sb3_maxent.export.writing import check_onnx_is_installed
    from sb3_maxent.saving.finding import open_model
    from sb3_maxent.saving.run_folder import locate_model, read_settings

    check_onnx_is_installed()
    source = locate_model(path)
    model = open_model(source)
    output = common.output_file(args, source, "policy" if path.is_dir() else path.stem, [".onnx"])
    with using_skill(model, args.skill):
        model.export_onnx(output)
        if hasattr(model, "skill"):
            print(f"The graph holds skill {model.skill} alone. Choose another with --skill.")
    hyperparams = read_settings(source.parent, "config.yml")
    if wrappers := [key for key in WRAPPER_KEYS if hyperparams.get(key)]:
        print(f"The run's {' and '.join(wrappers)} must also be applied where the policy runs: the graph holds no wrapper.")
    if any(port.name.startswith("state.") for port in import_module("onnx").load(output).graph.input):
        print("The graph has a state: begin an episode with zeros as state.*, and then pass it its last next_state.*.")
    print(f"Wrote {output}, from {source} at step {model.num_timesteps}")
