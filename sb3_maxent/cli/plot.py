"""``sb3-maxent plot``: the MultiGoal picture of a trained agent."""

import argparse
from pathlib import Path

from sb3_maxent.cli.common import existing_path, one_line_errors


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sb3-maxent plot", description="Draw the Q-function and the rollouts of an agent trained on MultiGoal."
    )
    parser.add_argument(
        "path", type=Path, metavar="RUN_FOLDER_OR_ZIP", help="a model's zip, a Zoo run, or a log folder (its newest run)"
    )
    parser.add_argument("-o", "--output", type=Path, help="a PNG, SVG or PDF file (default: multigoal.png beside the model)")
    parser.add_argument(
        "--state",
        type=float,
        nargs=2,
        action="append",
        metavar=("X", "Y"),
        help="a position at which to show the Q-function; repeat it for more (default: -2.5 0, 0 0 and 2.5 2.5)",
    )
    parser.add_argument("--n-rollouts", type=int, default=200, help="episodes to play (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the rollouts and samples (default: %(default)s)")
    return parser.parse_args(argv)


def plot(path: Path, args: argparse.Namespace) -> None:
    from sb3_maxent.envs.multigoal import GOAL_NAMES
    from sb3_maxent.plots.multigoal import ENV_ID, STATES, goal_shares, plot_multigoal
    from sb3_maxent.saving.finding import open_model
    from sb3_maxent.saving.run_folder import find_model

    path = find_model(path, ENV_ID)
    model = open_model(path)
    figure = plot_multigoal(model, args.state or STATES, args.n_rollouts, args.seed)
    output = args.output or path.parent / "multigoal.png"
    output = output if output.suffix else output / "multigoal.png"
    output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(output)
    shares = zip(GOAL_NAMES, goal_shares(model, args.n_rollouts, args.seed), strict=True)
    print(f"Goals reached by {path}:", ", ".join(f"{name} {share:.0%}" for name, share in shares))
    print(f"Wrote {output}")


def main(argv: list[str]) -> None:
    args = parse_arguments(argv)
    with one_line_errors():
        plot(existing_path(args.path, "logs/sql/MaxEnt-MultiGoal-v0_1"), args)
