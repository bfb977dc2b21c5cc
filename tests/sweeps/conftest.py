import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sweeps.processes import SMALL_OFF_POLICY


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Work in a folder with a hyperparameter file and a local module."""
    shutil.copy(Path(__file__).with_name("pacing.py"), tmp_path)
    (tmp_path / "small.yml").write_text(SMALL_OFF_POLICY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def start_python():
    """Give a function that starts ``python -m COMMAND`` in a process group of its own, and kill what is left at the end."""
    started = []

    def start(command, **options):
        started.append(subprocess.Popen([sys.executable, "-m", *command.split()], start_new_session=True, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
