"""The start-up hook, as installed in this environment, with an empty package standing in for the Zoo."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

HOOK = Path(__file__).parents[2] / "sb3_maxent" / "zoo" / "hook.py"


def python(code, cwd, **environment):
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture
def folder(tmp_path):
    """A working folder whose packages hide the real ones."""
    for package in ("rl_zoo3", "sb3_maxent"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("ALGOS = ['ppo']")
    (tmp_path / "sb3_maxent" / "zoo.py").write_text("from rl_zoo3 import ALGOS; ALGOS.append('sql')")
    return tmp_path


def test_the_installed_hook_is_the_current_one():
    assert Path(find_spec("_sb3_maxent_hook").origin).read_text() == HOOK.read_text(), "Reinstall: pip install -e ."


def test_starting_python_loads_only_the_hook(tmp_path):
    modules = set(python("import sys; print(*sys.modules)", tmp_path).stdout.split())
    assert "_sb3_maxent_hook" in modules
    assert not modules & {"sb3_maxent", "rl_zoo3", "gymnasium", "numpy", "torch"}


@pytest.mark.parametrize(("switch", "names"), [("", "ppo sql"), ("0", "ppo sql"), ("1", "ppo")])
def test_importing_the_zoo_registers_unless_switched_off(folder, switch, names):
    assert python("import rl_zoo3; print(*rl_zoo3.ALGOS)", folder, SB3_MAXENT_NO_HOOK=switch).stdout.strip() == names


def test_looking_for_the_zoo_does_not_use_up_the_hook(folder):
    code = "import importlib.util; importlib.util.find_spec('rl_zoo3'); import rl_zoo3; print(*rl_zoo3.ALGOS)"
    assert python(code, folder).stdout.strip() == "ppo sql"


def test_a_failed_registration_warns_and_leaves_the_zoo_usable(folder):
    (folder / "sb3_maxent" / "zoo.py").write_text("raise RuntimeError('broken install')")
    result = python("import rl_zoo3; print(*rl_zoo3.ALGOS)", folder)
    assert result.stdout.strip() == "ppo"
    assert "broken install" in result.stderr
    assert "SB3_MAXENT_NO_HOOK" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("first", ["rl_zoo3.exp_manager", "sb3_maxent.zoo.manager"])
def test_the_real_packages_can_be_imported_in_either_order(tmp_path, first):
    result = python(f"import {first}, rl_zoo3; print(rl_zoo3.ALGOS['sql'].__name__)", tmp_path)
    assert result.stdout.strip() == "SQL"
    assert "could not add" not in result.stderr
