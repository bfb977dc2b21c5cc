"""``train`` and ``enjoy``, which are the Zoo's commands for interpreters that skip ``.pth`` files, and ``resume``."""

import argparse
import sys
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

from sb3_maxent.cli import COMMANDS
from sb3_maxent.cli.common import check_device, one_line_errors


def train(argv: list[str]) -> None:
    example = "--algo sql --env Pendulum-v1 -n 20000 --seed 0 -f logs --save-freq 5000"
    _run_zoo_command("train", example, {"-i", "--trained-agent", "-conf", "--conf-file"}, argv)


def enjoy(argv: list[str]) -> None:
    _run_zoo_command("enjoy", "--algo sql --env Pendulum-v1 -f logs --no-render", {"-f", "--folder"}, argv)


@one_line_errors()
def resume(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent resume", description="Finish a Zoo run that was started with --save-freq, from its last checkpoint."
    )
    parser.add_argument("run_folder", type=Path, metavar="RUN_FOLDER", help="such as logs/sql/Pendulum-v1_1")
    parser.add_argument("--device", help="PyTorch device to continue on (default: the run's)")
    parser.add_argument("--no-replay", action="store_true", help="continue with an empty replay buffer, if its files are lost")
    args = parser.parse_args(argv)
    if not args.run_folder.is_dir():
        sys.exit(f"{args.run_folder} is not a folder. Pass that of a Zoo run, such as logs/sql/Pendulum-v1_1.")

    from sb3_maxent.zoo.resume import resume_run

    check_device(args.device)
    try:
        resume_run(args.run_folder, args.device, replay=not args.no_replay)
    except KeyboardInterrupt:
        print("Interrupted. The same command continues the run.", file=sys.stderr)
        raise


def _run_zoo_command(name: str, example: str, path_flags: set[str], argv: list[str]) -> None:
    """The Zoo loads PyTorch before it reads its flags, so ``--help`` is answered here."""
    parser = argparse.ArgumentParser(
        prog=f"sb3-maxent {name}",
        usage="%(prog)s --algo ALGO --env ENV [ZOO FLAGS ...]",
        description=f"{COMMANDS[name]}\n\nexample: %(prog)s {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--zoo-help", action="store_true", help="list all the Zoo's flags and algorithms")
    own_flags = parser.parse_args([word for word in argv if word in ("-h", "--help", "--zoo-help")])
    _check_paths(argv, path_flags)
    command = getattr(import_module(f"rl_zoo3.{name}"), name)
    import_module("sb3_maxent.zoo")
    with patch.object(sys, "argv", [parser.prog, *(["--help"] if own_flags.zoo_help else argv)]):
        command()


def _check_paths(argv: list[str], flags: set[str]) -> None:
    """The Zoo would answer a wrong path with a traceback."""
    for flag, value in pairwise(argv):
        may_be_module = "conf" in flag and Path(value).suffix not in (".yml", ".yaml", ".py")
        if flag in flags and value and not may_be_module and not Path(value).exists():
            sys.exit(f"{value} does not exist. Check the path after {flag}, which is relative to {Path.cwd()}.")
