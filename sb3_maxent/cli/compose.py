"""``sb3-maxent compose``: one policy that does the tasks of several trained ones."""

import argparse
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from sb3_maxent.cli import common
from sb3_maxent.saving.files import check_not_taken


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent compose",
        description="Fit a new policy to the weighted mean of trained SQL or SAC critics, without training in an env. "
        "A zip outside a run holds no states to fit on, so it plays in --env.",
    )
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL", help="a Zoo run, a zip, or a folder of checkpoints")
    common.add_output_arguments(parser, "a zip, or its folder (default: %(default)s)", type=str, default="composed.zip")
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
    common.add_env_arguments(parser)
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


@common.one_line_errors()
def compose(argv: list[str]) -> None:
    args = parse_arguments(argv)
    wants_env = args.env or args.env_kwargs or args.gym_packages
    if wants_env and args.observations:
        raise ValueError("With --observations no model plays in an env. Leave out either that or the env's flags.")

    import sb3_maxent
    from sb3_maxent.saving.run_folder import locate_model

    common.check_device(args.device)
    paths, output = [path.expanduser() for path in args.models], Path(args.output).expanduser()
    output = output / "composed.zip" if output.is_dir() or args.output.endswith(("/", os.sep)) else output
    output = output if output.suffix == ".zip" else Path(f"{output}.zip")
    if output.resolve() in [locate_model(path).resolve() for path in paths]:
        raise ValueError(f"{output} is one of the models, and would be lost. Choose another --output.")
    check_not_taken(output, args.overwrite)
    with common.open_env(args, locate_model(paths[0])) if wants_env else nullcontext() as env:
        model = sb3_maxent.compose(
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
