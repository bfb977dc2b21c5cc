"""``sb3-maxent compose``: one policy that does the tasks of several trained ones."""

import argparse
import os
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from sb3_maxent.cli.common import add_env_arguments, add_overwrite_argument, check_device, one_line_errors
from sb3_maxent.saving.files import check_not_taken


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent compose",
        description="Fit a new policy to the weighted mean of trained SQL or SAC critics, without training in an env. "
        "A zip outside a run holds no states to fit on, so it plays in --env.",
    )
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL", help="a Zoo run, a zip, or a folder of checkpoints")
    parser.add_argument("-o", "--output", default="composed.zip", help="a zip, or its folder (default: %(default)s)")
    add_overwrite_argument(parser)
    parser.add_argument(
        "--weights", type=float, nargs="+", action="extend", help="one for each model (default: equal, adding up to 1)"
    )
    parser.add_argument("--gradient-steps", type=int, default=10_000, help="updates of the actor (default: %(default)s)")
    parser.add_argument(
        "--observations", type=Path, help="raw states to fit on: a .npy file, or a .npz for a Dict (default: the models')"
    )
    parser.add_argument(
        "--divergence-correction",
        action="store_true",
        help="also learn what the tasks' conflicts cost; needs runs trained with --save-freq or --save-replay-buffer",
    )
    add_env_arguments(parser)
    parser.add_argument("--seed", type=int, default=0, help="random seed (default: %(default)s)")
    parser.add_argument("--device", default="auto", help="PyTorch device (default: %(default)s)")
    return parser.parse_args(argv)


def read_observations(path: Path) -> Any:
    import numpy as np

    try:
        loaded = np.load(path.expanduser())
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except FileNotFoundError:
        raise ValueError(f"{path} does not exist. Pass --observations a .npy or .npz file of raw states.") from None
    except (ValueError, EOFError, BadZipFile) as error:
        raise ValueError(f"{path} holds no array of numbers. Write it with numpy.save, or numpy.savez for a Dict.") from error


def open_env(args: argparse.Namespace, run_folder: Path) -> AbstractContextManager[Any]:
    """The env that the flags ask for, or None."""
    if not (args.env or args.env_kwargs or args.gym_packages):
        return nullcontext()
    if args.observations:
        raise ValueError("With --observations no model plays in an env. Leave out either that or the env's flags.")
    from sb3_maxent.zoo.playing import make_run_env

    return closing(make_run_env(run_folder, args.env, dict(args.env_kwargs), args.gym_packages))


def write_composition(args: argparse.Namespace) -> None:
    from sb3_maxent import compose
    from sb3_maxent.saving.run_folder import locate_model

    check_device(args.device)
    paths, output = [path.expanduser() for path in args.models], Path(args.output).expanduser()
    output = output / "composed.zip" if output.is_dir() or args.output.endswith(("/", os.sep)) else output
    output = output if output.suffix == ".zip" else Path(f"{output}.zip")
    if output.resolve() in [locate_model(path).resolve() for path in paths]:
        raise ValueError(f"{output} is one of the models, and would be lost. Choose another --output.")
    check_not_taken(output, args.overwrite)
    with open_env(args, locate_model(paths[0]).parent) as env:
        model = compose(
            paths,
            args.weights,
            args.gradient_steps,
            observations=args.observations and read_observations(args.observations),
            divergence_correction=args.divergence_correction,
            env=env,
            seed=args.seed,
            device=args.device,
        )
    model.save(output)
    print(f"Wrote {output}. Open it with {type(model).__name__}.load.")


def main(argv: list[str]) -> None:
    args = parse_arguments(argv)
    with one_line_errors():
        write_composition(args)
