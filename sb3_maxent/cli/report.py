"""``sb3-maxent report``: a page that compares the runs of a log folder."""

import argparse
import sys
from pathlib import Path

from sb3_maxent.errors import did_you_mean


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent report",
        description="Compare the Zoo runs in a folder: learning curves against steps and wall time, final returns with "
        "bootstrap intervals over seeds, and the interquartile mean across tasks. Unfinished runs are marked, not averaged.",
    )
    parser.add_argument("-f", "--log-folder", type=Path, default=Path("logs"), help="runs to read (default: %(default)s)")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("report"),
        help="folder for index.html, results.md and PNGs (default: report)",
    )
    parser.add_argument("--algos", nargs="+", metavar="ALGO", help="only these algorithms")
    parser.add_argument("--envs", nargs="+", metavar="ENV", help="only these environments")
    return parser.parse_args(argv)


def report(log_folder: Path, output: Path, algos: list[str] | None, envs: list[str] | None) -> None:
    from sb3_maxent.reports.report import PAGE, write_report
    from sb3_maxent.runs.results import read_runs

    runs = read_runs(log_folder)
    if not runs:
        raise ValueError(f"{log_folder} holds no runs. Pass the folder that `sweep` or the Zoo was given with -f.")
    for attribute, wanted in {"algo": algos, "env": envs}.items():
        known = {getattr(run, attribute) for run in runs}
        for name in set(wanted or []) - known:
            raise ValueError(f"{log_folder} holds no such run of {name}. {did_you_mean(name, known)}")
        runs = [run for run in runs if not wanted or getattr(run, attribute) in wanted]
    print(write_report(runs, f"Results in {log_folder.resolve().name}", output))
    print(f"Wrote {output / PAGE}")


def main(argv: list[str]) -> None:
    args = parse_arguments(argv)
    log_folder, output = args.log_folder.expanduser(), args.output.expanduser()
    if not log_folder.is_dir():
        sys.exit(f"{log_folder} is not a folder. Pass the one that `sweep` or the Zoo was given with -f.")
    try:
        report(log_folder, output, args.algos, args.envs)
    except ValueError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"Cannot write the report ({error}). Pass a folder that can be written with -o.")
