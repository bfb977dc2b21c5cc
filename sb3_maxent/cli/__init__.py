"""
The ``sb3-maxent`` command.

Each sub-command is a function of the same name, which takes its part of the command line. It parses that, imports PyTorch
only then so that ``--help`` is quick, and reports a user's mistake with ``sys.exit("one line")``.
"""

import argparse
import sys
from importlib import import_module

COMMANDS = {
    "train": "train or tune an agent: the Zoo's command, with this package's algorithms added",
    "enjoy": "replay a trained agent: the Zoo's command, with this package's algorithms added",
    "resume": "finish an interrupted Zoo run from its last checkpoint",
    "plot": "draw the Q-function and the policy's samples of a trained agent",
    "sweep": "train several algorithms on several tasks and seeds, on this machine or a cluster",
    "report": "turn a log folder into a page with learning curves, tables and intervals",
    "video": "record an episode, with reward, soft value and entropy plotted under it",
    "collect": "record a dataset with a trained agent, as an .npz file or for Minari",
    "compose": "make one policy that does the tasks of several trained ones",
    "export": "write a trained policy as an ONNX file",
}
# The other commands have a module of their own name.
MODULES = dict.fromkeys(["train", "enjoy", "resume"], "training") | dict.fromkeys(["video", "collect", "export"], "playing")


def main(argv: list[str] | None = None) -> None:
    """
    Run a sub-command.

    :param argv: The command line without the program's name; by default, that of this process
    """
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="sb3-maxent", description="Maximum-entropy reinforcement learning for SB3.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1] or ["--help"]).command
    getattr(import_module(f"{__name__}.{MODULES.get(command, command)}"), command)(argv[1:])
