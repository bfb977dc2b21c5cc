"""``sb3-maxent resume``: finish an interrupted Zoo run."""

import argparse
import sys
from pathlib import Path

from sb3_maxent.cli.common import check_device, one_line_errors


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent resume", description="Finish a Zoo run that was started with --save-freq, from its last checkpoint."
    )
    parser.add_argument("run_folder", type=Path, metavar="RUN_FOLDER", help="such as logs/sql/Pendulum-v1_1")
    parser.add_argument("--device", help="PyTorch device to continue on (default: the run's)")
    parser.add_argument("--no-replay", action="store_true", help="continue with an empty replay buffer, if its files are lost")
    return parser.parse_args(argv)


def main(argv: list[str]) -> None:
    args = parse_arguments(argv)
    if not args.run_folder.is_dir():
        sys.exit(f"{args.run_folder} is not a folder. Pass that of a Zoo run, such as logs/sql/Pendulum-v1_1.")

    from sb3_maxent.zoo.resume import resume_run

    with one_line_errors():
        check_device(args.device)
        try:
            resume_run(args.run_folder, args.device, replay=not args.no_replay)
        except KeyboardInterrupt:
            print("Interrupted. The same command continues the run.", file=sys.stderr)
            raise
