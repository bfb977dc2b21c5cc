"""``sb3-maxent train``: the Zoo's command, for interpreters that skip ``.pth`` files."""

import sys
from unittest.mock import patch


def main(argv: list[str]) -> None:
    from rl_zoo3.train import train

    import sb3_maxent.zoo  # noqa: F401

    with patch.object(sys, "argv", ["sb3-maxent train", *argv]):
        train()
