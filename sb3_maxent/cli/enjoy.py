"""``sb3-maxent enjoy``: the Zoo's command."""

from sb3_maxent.cli.zoo_command import run_zoo_command


def main(argv: list[str]) -> None:
    run_zoo_command("enjoy", "--algo sql --env Pendulum-v1 -f logs --no-render", {"-f", "--folder"}, argv)
