"""Two workers on one study, and the way from its best trial to a YAML entry, as docs/tuning.md has them."""

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import optuna
import pytest
import yaml
from optuna.storages.journal import JournalFileBackend, JournalStorage

from sb3_maxent import SQL
from sb3_maxent.cli import main
from tests.sweeps.processes import SMALL_OFF_POLICY, free_port

pytestmark = pytest.mark.slow

BRIEF = "-n 24 --eval-episodes 1 -conf small.yml"


@pytest.fixture
def postgresql():
    """Start a server of our own, and give its URL."""
    pytest.importorskip("psycopg")
    programs = next((path.parent for path in Path("/usr/lib/postgresql").glob("*/bin/initdb")), None)
    if programs is None:
        pytest.skip("PostgreSQL is not installed")
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
    as_owner = dict(user="postgres", group="postgres", extra_groups=[]) if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as home:

        def run(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=home, check=True, timeout=120, **as_owner)

        if as_owner:
            shutil.chown(home, "postgres")
        port = free_port()
        run("initdb", "--username=tuner", "--auth=trust", "--no-sync", "--encoding=UTF8", "--no-locale")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield f"postgresql+psycopg://tuner@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def optuna_command(arguments):
    program = Path(sysconfig.get_path("scripts"), "optuna")
    return subprocess.run([program, *arguments.split()], stdout=subprocess.PIPE, text=True, check=True).stdout


def tune_with_two_workers(start_python, storage):
    Path("small.yml").write_text(SMALL_OFF_POLICY.replace("Hold", "Meet"))
    command = f"rl_zoo3.train --algo sql --env CartPole-v1 -optimize --n-trials 2 --no-optim-plots {BRIEF}"
    workers = [start_python(f"{command} --storage {storage} --study-name study") for _ in range(2)]
    assert [worker.wait(300) for worker in workers] == [0, 0]


def check_trials(trials):
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 4
    assert len({trial.params["learning_rate"] for trial in trials}) == 4
    assert trials[1].datetime_start < trials[0].datetime_complete  # side by side


def test_two_workers_share_a_postgresql_study(postgresql, start_python):
    optuna_command(f"create-study --storage {postgresql} --study-name study --direction maximize")
    tune_with_two_workers(start_python, postgresql)
    check_trials(optuna.load_study(study_name="study", storage=postgresql).trials)


def test_from_two_workers_on_a_journal_to_a_yaml_entry(start_python, capsys):
    tune_with_two_workers(start_python, "study.log")
    study = optuna.load_study(study_name="study", storage=JournalStorage(JournalFileBackend("study.log")))
    check_trials(study.trials)

    best = json.loads(optuna_command("best-trial --storage study.log --study-name study --format json"))["number"]
    command = f"sweep --algos sql --envs CartPole-v1 --seeds 0 -f check {BRIEF}"
    main(f"{command} --storage study.log --study-name study --trial-id {best}".split())
    run = Path("check/sql/CartPole-v1_1")
    assert SQL.load(run / "CartPole-v1.zip").tau == study.best_params["tau"]
    assert yaml.safe_load((run / "hyperparams.yml").read_text())["CartPole-v1"]["tau"] == study.best_params["tau"]

    main(f"{command} -conf {run / 'hyperparams.yml'}".split())
    assert "1 of 1 runs in check are already finished" in capsys.readouterr().out
