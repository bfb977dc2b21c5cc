"""``sb3-maxent sweep``: several algorithms on several tasks, settings and seeds."""

import argparse
import math
import os
import signal
import sys
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_maxent.sweeps.process import Runner

MOST_CLUSTER_JOBS = 256  # each has a thread here, and may hold a lock
MOST_VARIED_RUNS = 1000  # a grid multiplies quickly, and each run gets its folder at once


def parse_arguments(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent sweep",
        description="Train every combination of algorithms, environments, settings and seeds, in the Zoo's folder layout. "
        "Running it again skips finished runs, resumes interrupted ones where it can and restarts the others.",
        epilog="Other flags go to the Zoo (see `sb3-maxent train --zoo-help`). Example: "
        "sb3-maxent sweep --algos sql sac --envs Pendulum-v1 --seeds 0 1 2 -f logs -n 20000 --eval-freq 2000",
        allow_abbrev=False,
    )
    several: dict[str, Any] = dict(nargs="+", action="extend")
    parser.add_argument("--algos", "--algo", **several, required=True, metavar="ALGO", help="any of the Zoo's: sql, ppo, ...")
    parser.add_argument("--envs", "--env", **several, required=True, metavar="ENV", help="environment ids")
    parser.add_argument("--seeds", "--seed", **several, type=int, metavar="SEED", help="(default: 0 1 2)")
    parser.add_argument(
        "--grid",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY VALUE", "VALUE"),
        help="a hyperparameter and the values to compare, such as --grid tau 0.005 0.02; repeat it for more keys",
    )
    parser.add_argument(
        "--best-trials",
        type=int,
        metavar="N",
        help="train the N best trials of the study in --storage and --study-name, and print the winner as a YAML entry",
    )
    parser.add_argument("-f", "--log-folder", type=Path, default=Path("logs"), help="(default: %(default)s)")
    parser.add_argument(
        "--n-jobs", type=int, help=f"runs at a time (default: one per core; on a cluster, up to {MOST_CLUSTER_JOBS})"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="train on this Dask cluster, such as tcp://127.0.0.1:8786")
    args, flags = parser.parse_known_args(argv)
    args.algos, args.envs, args.seeds = (
        list(dict.fromkeys(given)) for given in (args.algos, args.envs, args.seeds or [0, 1, 2])
    )
    return args, flags


def check_variants(args: argparse.Namespace) -> None:
    """Check ``--grid`` and ``--best-trials`` before anything slow is imported."""
    for key, *values in args.grid:
        if not values or not key.strip() or ":" in key:
            raise ValueError(
                f"--grid needs a key and then its values, with spaces between them: --grid tau 0.005 0.02, not {key!r}."
            )
    if args.best_trials is not None and args.best_trials < 1:
        raise ValueError("--best-trials must be at least 1.")
    if args.best_trials and len(args.algos) > 1:
        raise ValueError("--best-trials takes one algorithm, the one that the study tuned.")
    n_variants = math.prod(len(values) for _, *values in args.grid) * (args.best_trials or 1)
    n_runs = n_variants * len(args.algos) * len(args.envs) * len(args.seeds)
    if n_variants > 1 and n_runs > MOST_VARIED_RUNS:
        raise ValueError(
            f"This sweep would have {n_runs:,} runs, and with --grid or --best-trials the limit is {MOST_VARIED_RUNS:,}. "
            "Split it into several sweeps, or search with -optimize."
        )


def check_arguments(args: argparse.Namespace) -> None:
    if not all(0 <= seed < 2**32 for seed in args.seeds):
        raise ValueError("--seeds must be from 0 to 2**32 - 1. A random seed could not be found again.")
    check_variants(args)
    if args.n_jobs is not None and args.n_jobs < 1:
        raise ValueError("--n-jobs must be at least 1. Leave it out for one run per core.")
    if args.scheduler is not None and not args.scheduler.strip():
        raise ValueError("--scheduler is empty. Pass an address such as tcp://127.0.0.1:8786, or leave it out.")
    if args.scheduler and find_spec("distributed") is None:
        raise ValueError("--scheduler needs Dask. Run: pip install distributed")
    try:
        args.log_folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"{args.log_folder} cannot be a log folder ({error.strerror}). Pass another with -f.") from None


def choose_runner(args: argparse.Namespace) -> tuple[AbstractContextManager["Runner"], int]:
    """Return where to train, and how many runs at a time."""
    if args.scheduler:
        from sb3_maxent.sweeps.cluster import cluster_runner

        return cluster_runner(args.scheduler.strip(), args.log_folder), args.n_jobs or MOST_CLUSTER_JOBS

    from sb3_maxent.sweeps.process import run_job

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return nullcontext(run_job), args.n_jobs or cores or 1


def sweep(argv: list[str]) -> None:
    args, flags = parse_arguments(argv)
    args.log_folder = args.log_folder.expanduser()
    # Like a Ctrl-C, SIGTERM waits for the runs' checkpoints.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        check_arguments(args)
        place, n_jobs = choose_runner(args)
        with place as runner:
            from sb3_maxent.sweeps.sweep import sweep

            if sweep(args.algos, args.envs, args.seeds, flags, args.log_folder, runner, n_jobs, args.grid, args.best_trials):
                sys.exit(1)
    except (ValueError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        print("Interrupted. The same command continues the sweep.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
