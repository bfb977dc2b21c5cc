"""``sb3-maxent enjoy``: the Zoo's command, for interpreters that skip ``.pth`` files."""

import sys
from unittest.mock import patch


def main(argv: list[str]) -> None:
    from rl_zoo3.enjoy import enjoy

    import sb3_maxent.zoo  # noqa: F401

    with patch.object(sys, "argv", ["sb3-maxent enjoy", *argv]):
        enjoy()
