"""Sweeps of real runs on this machine: interrupted, killed, failing and side by side."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch as th

from sb3_maxent import SAC
from sb3_maxent.cli import main
from sb3_maxent.reports.runs import read_runs
from sb3_maxent.saving.run_folder import Record
from sb3_maxent.sweeps.folders import assign_folders, is_finished
from sb3_maxent.sweeps.planning import make_plan
from sb3_maxent.sweeps.process import run_job
from sb3_maxent.sweeps.training import train
from tests.sweeps.processes import SHORT, has_ended, held_processes, wait_until

pytestmark = pytest.mark.slow

ENV_ID, NAME, MODEL = "MaxEnt/MultiGoal-v0", "MaxEnt-MultiGoal-v0", "MaxEnt-MultiGoal-v0.zip"


def start_steps(folder):
    """The step from which each attempt trained."""
    lines = (folder / "sweep.log").read_text().splitlines()
    return [int(line.split()[-1]) for line in lines if line.startswith("Training with 1 thread")]


def planned_job(seed=0):
    plan = make_plan("sac_maxent", ENV_ID, SHORT.split())
    (folder,) = assign_folders(Path("logs/sac_maxent"), NAME, [Record(ENV_ID, seed, plan.settings)])
    return plan.job(folder, seed)


def test_ctrl_c_then_sigkill_then_a_rerun_equal_an_unbroken_run(start_python, monkeypatch, capsys):
    command = f"sweep --algos sac_maxent sac --envs {ENV_ID} --seeds 3 --n-jobs 2 -tb board {SHORT}"
    ours, theirs = Path(f"logs/sac_maxent/{NAME}_1"), Path(f"logs/sac/{NAME}_1")
    Path("held").mkdir()

    sweep = start_python(f"sb3_maxent {command}", stderr=subprocess.PIPE, text=True)
    runs = held_processes(2)
    os.killpg(sweep.pid, signal.SIGINT)
    assert sweep.communicate(timeout=120)[1] == "Interrupted. The same command continues the sweep.\n"
    assert sweep.returncode == 130 and all(has_ended(run.pid) for run in runs)
    assert not list(Path().glob(f"logs/*/*/{MODEL}"))
    assert [run.problem.split(":")[0] for run in read_runs(Path("logs"))] == ["unfinished"] * 2

    sweep = start_python(f"sb3_maxent {command.replace(' sac ', ' ')}")
    (run,) = held_processes(1)
    sweep.kill()
    wait_until(lambda: has_ended(run.pid), seconds=50)

    shutil.rmtree("held")
    main(command.split())
    first, second, third = start_steps(ours)
    assert 0 == first < 70 <= second < third
    assert start_steps(theirs) == [0, 0] and (theirs / "earlier/1/0.monitor.csv").is_file()
    assert list(Path().glob(f"board/sac/{NAME}_1/*/events.*"))

    monkeypatch.syspath_prepend(Path.cwd())
    main(f"train --algo sac_maxent --env {ENV_ID} --seed 3 -f direct {SHORT}".split())
    direct = Path(f"direct/sac_maxent/{NAME}_1")
    th.testing.assert_close(*(SAC.load(path / MODEL).policy.state_dict() for path in (ours, direct)), rtol=0, atol=0)
    np.testing.assert_array_equal(*(np.load(path / "evaluations.npz")["results"] for path in (ours, direct)))
    assert read_runs(ours)[0].settings == read_runs(direct)[0].settings

    main(f"enjoy --algo sac --env {ENV_ID} -f logs --no-render -n 40".split())
    main(command.split())
    output = capsys.readouterr().out
    assert "Mean reward" in output and "2 of 2 runs in logs are already finished" in output


def test_a_failed_run_is_reported_and_the_others_go_on(capsys):
    with pytest.raises(SystemExit) as stop:
        main(f"sweep --algos sac --envs {ENV_ID} --seeds 13 14 --n-jobs 1 {SHORT} -n 30".split())
    assert stop.value.code == 1
    cause = "RuntimeError: the simulator is on fire"
    assert capsys.readouterr().err == f"Failed: sac {ENV_ID} seed 13: {cause}. See logs/sac/{NAME}_1/sweep.log\n"
    assert [run.problem for run in read_runs(Path("logs"))] == [f"failed: {cause}", None]


def test_two_sweeps_train_a_run_once_with_the_settings_that_they_began_with():
    job = planned_job()
    Path("small.yml").write_text("Edited in the meantime")
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run_job, [job, job], [lambda: False] * 2)) == [None, None]
    assert is_finished(job.folder) and (job.folder / "sweep.log").read_text().count("Saving to") == 1
    assert SAC.load(job.folder / MODEL).batch_size == 4


def test_a_run_with_damaged_checkpoints_starts_again(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    job = planned_job()
    train(job)
    shutil.rmtree(job.folder / "checkpoints/replay")
    train(job)
    assert (job.folder / "earlier/1/checkpoints").is_dir() and any((job.folder / "checkpoints/replay").iterdir())
