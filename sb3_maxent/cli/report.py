"""``sb3-maxent report``: a page that compares the runs of a log folder."""

import argparse
import sys
from pathlib import Path

from sb3_maxent.errors import did_you_mean


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent report",
        description="Compare the Zoo runs in a folder: learning curves against steps and wall time, final returns and "
        "success rates with bootstrap intervals over seeds, and the interquartile mean across tasks. Unfinished runs are "
        "marked, not averaged.",
    )
    parser.add_argument("-f", "--log-folder", type=Path, default=Path("logs"), help="runs to read (default: %(default)s)")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("report"),
        help="folder for index.html, the figures as PNG, PDF and SVG, and the tables as Markdown and CSV (default: report)",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="also replace files that no report wrote, or that were edited"
    )
    parser.add_argument("--algos", nargs="+", action="extend", metavar="ALGO", help="only these algorithms, in this order")
    parser.add_argument("--envs", nargs="+", action="extend", metavar="ENV", help="only these environments")
    parser.add_argument(
        "--label",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "TEXT"),
        help="show TEXT for an algorithm, an environment or a row such as 'sql (tau=0.1)'; repeat it for more",
    )
    parser.add_argument("--title", help="the page's heading (default: the log folder's name)")
    args = parser.parse_args(argv)
    for name, text in args.label:
        if text != dict(args.label)[name]:
            parser.error(f"--label gives {name!r} two texts. Keep one.")
    return args


def report(argv: list[str]) -> None:
    args = parse_arguments(argv)
    log_folder = args.log_folder.expanduser()
    if not log_folder.is_dir():
        sys.exit(f"{log_folder} is not a folder. Pass the one that `sweep` or the Zoo was given with -f.")
    try:
        _write_report(log_folder, args.output.expanduser(), args)
    except ValueError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"Cannot write the report ({error}). Pass a folder that can be written with -o.")


def _write_report(log_folder: Path, output: Path, args: argparse.Namespace) -> None:
    from sb3_maxent.reports.report import PAGE, without_own_names, write_report
    from sb3_maxent.reports.runs import read_runs

    runs = read_runs(log_folder)
    if not runs:
        raise ValueError(f"{log_folder} holds no runs. Pass the folder that `sweep` or the Zoo was given with -f.")
    for attribute, wanted in {"algo": args.algos, "env": args.envs}.items():
        known = {getattr(run, attribute) for run in runs}
        for name in set(wanted or []) - known:
            raise ValueError(f"{log_folder} holds no such run of {name}. {did_you_mean(name, known)}")
        runs = [run for run in runs if not wanted or getattr(run, attribute) in wanted]
    if args.algos:
        runs.sort(key=lambda run: args.algos.index(run.algo))
    title = args.title or f"Results in {without_own_names(log_folder.resolve().name)}"
    print(write_report(runs, title, output, dict(args.label), args.overwrite))
    print(f"Wrote {output / PAGE}")
