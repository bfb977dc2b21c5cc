"""Runs one of the Zoo's commands with this package's algorithms added, for interpreters that skip ``.pth`` files."""

import argparse
import sys
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

from sb3_maxent.cli import COMMANDS


def run_zoo_command(name: str, example: str, path_flags: set[str], argv: list[str]) -> None:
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
