"""Every way to install the package gives a working Zoo plugin, and importing it stays light."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROBE = """
import json, rl_zoo3, sys
names = list(rl_zoo3.ALGOS)
from sb3_maxent.zoo.algos import ZOO_ALGOS, hyperparams_file
print(json.dumps({
    "hook": sys.modules["_sb3_maxent_hook"].__file__,
    "package": sys.modules["sb3_maxent"].__file__,
    "files": {name: str(hyperparams_file(name)) for name in names if name in ZOO_ALGOS},
}))
"""


def run(*command, cwd):
    result = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def loaded_by(code, cwd):
    return set(run(sys.executable, "-c", f"import sys; {code}; print(*sys.modules)", cwd=cwd).split())


def test_the_algorithms_load_no_optional_machinery(tmp_path):
    loaded = loaded_by("from sb3_maxent import *; import sb3_maxent.callbacks; SQL('MlpPolicy', 'Pendulum-v1')", tmp_path)
    assert "sb3_maxent.algorithms.base" in loaded
    assert not loaded & {"rl_zoo3", "optuna", "matplotlib", "mujoco"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the working tree, as a git repository."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("sb3_maxent", "hyperparams"):
        shutil.copytree(ROOT / name, copy / name)
    for path in (ROOT / "pyproject.toml", ROOT / "LICENSE", ROOT / ".gitignore", *ROOT.glob("*.md")):
        shutil.copy(path, copy)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        run(*git, *command, cwd=copy)
    return copy


def pip_arguments(kind, source, folder):
    if kind in ("wheel", "sdist"):
        run(sys.executable, "-m", "build", f"--{kind}", "--no-isolation", "--outdir", folder, cwd=source)
        return list(folder.iterdir())
    return {"editable": ["--editable", source], "git": [f"git+{source.as_uri()}"]}[kind]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wheel", "sdist", "editable", "git"])
def test_an_install_carries_the_hook_and_the_hyperparameters(kind, source, tmp_path):
    prefix = tmp_path / "venv"
    venv.create(prefix)
    scripts = prefix / ("Scripts" if sys.platform == "win32" else "bin")
    python = scripts / "python"
    # Borrow this environment's packages. Python runs no .pth file of a folder added this way, so not its hook either.
    site_packages = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))", cwd=tmp_path).strip()
    Path(site_packages, "zz_dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
    what = pip_arguments(kind, source, tmp_path / "dist")
    run(python, "-m", "pip", "install", "--ignore-installed", *offline, *what, cwd=tmp_path)

    found = json.loads(run(python, "-c", PROBE, cwd=tmp_path))
    home = source if kind == "editable" else prefix
    assert Path(found["hook"]).is_relative_to(prefix)
    assert Path(found["package"]).is_relative_to(home)
    assert Path(found["package"]).with_name("py.typed").is_file()
    assert found["files"].keys() == {path.stem for path in (source / "hyperparams").glob("*.yml")}
    for name, path in found["files"].items():
        assert Path(path).is_relative_to(home)
        assert Path(path).read_bytes() == (source / "hyperparams" / f"{name}.yml").read_bytes()
    assert "plot" in run(scripts / "sb3-maxent", "--help", cwd=tmp_path)
