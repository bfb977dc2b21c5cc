"""``sb3-maxent train``: the Zoo's command."""

from sb3_maxent.cli.zoo_command import run_zoo_command

PATH_FLAGS = {"-i", "--trained-agent", "-conf", "--conf-file"}


def main(argv: list[str]) -> None:
    run_zoo_command("train", "--algo sql --env Pendulum-v1 -n 20000 --seed 0 -f logs --save-freq 5000", PATH_FLAGS, argv)
