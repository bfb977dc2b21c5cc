import shlex
import sys

import pytest


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    """Run one of the Zoo's commands in this process, in an empty folder. Its arguments are split as by a shell."""
    monkeypatch.chdir(tmp_path)

    def run(command, arguments):
        monkeypatch.setattr(sys, "argv", [command.__name__, *shlex.split(arguments)])
        command()

    return run
