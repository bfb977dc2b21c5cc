"""Runs one of the Zoo's commands with this package's algorithms added, for interpreters that skip ``.pth`` files."""

import argparse
import sys
from importlib import import_module
from unittest.mock import patch

from sb3_maxent.cli import COMMANDS


def run_zoo_command(name: str, example: str, argv: list[str]) -> None:
    """The Zoo loads PyTorch before it reads its flags, so ``--help`` is answered here."""
    parser = argparse.ArgumentParser(
        prog=f"sb3-maxent {name}",
        usage="%(prog)s --algo ALGO --env ENV [ZOO FLAGS ...]",
        description=f"{COMMANDS[name]}\n\nexample: %(prog)s {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--zoo-help", action="store_true", help="list all the Zoo's flags and algorithms")
    own_flags = parser.parse_args([word for word in argv if word in ("-h", "--help", "--zoo-help")])
    command = getattr(import_module(f"rl_zoo3.{name}"), name)
    import_module("sb3_maxent.zoo")
    with patch.object(sys, "argv", [parser.prog, *(["--help"] if own_flags.zoo_help else argv)]):
        command()
