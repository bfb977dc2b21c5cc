"""``sb3-maxent export``: a trained policy as an ONNX file."""

import argparse
from importlib import import_module
from pathlib import Path

from sb3_maxent.cli.common import (
    add_model_arguments,
    add_overwrite_argument,
    existing_path,
    one_line_errors,
    output_file,
)

WRAPPER_KEYS = ("env_wrapper", "vec_env_wrapper", "frame_stack")


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent export",
        description="Write the deterministic policy as an ONNX graph: a batch of raw observations in, the environment's "
        "actions out, with normalization and action scaling inside. A model's action masks and state are further "
        "inputs. It needs the package's onnx extra.",
    )
    add_model_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, help="an .onnx file, or a folder (default: beside the model)")
    add_overwrite_argument(parser)
    return parser.parse_args(argv)


def export(path: Path, args: argparse.Namespace) -> None:
    from sb3_maxent.algorithms.diayn import using_skill
    from sb3_maxent.export.writing import check_onnx_is_installed
    from sb3_maxent.saving.finding import open_model
    from sb3_maxent.saving.run_folder import locate_model, read_settings

    check_onnx_is_installed()
    source = locate_model(path)
    model = open_model(source)
    output = output_file(args, source, "policy" if path.is_dir() else path.stem, [".onnx"])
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


def main(argv: list[str]) -> None:
    args = parse_arguments(argv)
    with one_line_errors():
        export(existing_path(args.path), args)
