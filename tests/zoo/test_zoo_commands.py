"""The Zoo's commands, unedited, each in a process of its own that only the start-up hook has prepared."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from moviepy import VideoFileClip

from sb3_maxent import SQL

pytestmark = pytest.mark.slow

SCRIPTS = Path(sysconfig.get_path("scripts"))
PENDULUM = "--algo sql --env Pendulum-v1"
SHORT = "-n 40 --eval-episodes 1 --hyperparams learning_starts:30 buffer_size:1000"
HEADLESS = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "OMP_NUM_THREADS": "1"}


def run(command, cwd, **environment):
    program, *arguments = command.split()
    program = sys.executable if program == "python" else SCRIPTS / program
    environment = os.environ | HEADLESS | environment
    result = subprocess.run([program, *arguments], cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder whose logs/ holds one short run on Pendulum."""
    path = tmp_path_factory.mktemp("zoo")
    run(f"python -m rl_zoo3.train {PENDULUM} --progress -tb tensorboard --eval-freq 20 --save-replay-buffer {SHORT}", path)
    return path


def test_train_leaves_the_usual_files(folder):
    assert SQL.load(folder / "logs/sql/Pendulum-v1_1/Pendulum-v1.zip").num_timesteps == 40
    assert np.load(folder / "logs/sql/Pendulum-v1_1/evaluations.npz")["timesteps"].tolist() == [20, 40]
    assert list(folder.glob("tensorboard/Pendulum-v1/*/events.*"))


@pytest.mark.parametrize(("option", "env_id"), [("", "CartPole-v1"), ("--env HalfCheetah-v5", "HalfCheetah-v5")])
def test_train_on_the_default_task_and_on_mujoco(tmp_path, option, env_id):
    run(f"python -m rl_zoo3.train --algo sql {option} {SHORT} n_envs:1 train_freq:1 gradient_steps:1", tmp_path)
    assert SQL.load(tmp_path / f"logs/sql/{env_id}_1/{env_id}.zip")._n_updates == 10


@pytest.mark.parametrize("command", ["python -m rl_zoo3.enjoy", "rl_zoo3 enjoy"])
def test_enjoy(folder, command):
    assert "Mean reward" in run(f"{command} {PENDULUM} -f logs --no-render -n 200", folder)


def test_fine_tune_with_the_console_script(folder, tmp_path):
    start = folder / "logs/sql/Pendulum-v1_1/Pendulum-v1.zip"
    assert "Loading replay buffer" in run(f"rl_zoo3 train {PENDULUM} -i {start} {SHORT}", tmp_path)
    assert SQL.load(tmp_path / "logs/sql/Pendulum-v1_1/Pendulum-v1.zip")._n_updates == 2 * SQL.load(start)._n_updates > 0


def test_record_video(folder):
    run(f"python -m rl_zoo3.record_video {PENDULUM} -f logs -n 10 -o videos", folder)
    (video,) = folder.glob("videos/*.mp4")
    with VideoFileClip(video) as clip:
        assert clip.n_frames >= 10


def test_optimize_then_train_a_trial(tmp_path):
    study = "--storage study.log --study-name study"
    run(f"python -m rl_zoo3.train {PENDULUM} -optimize --n-trials 4 --no-optim-plots {study} {SHORT}", tmp_path)
    (report,) = tmp_path.glob("logs/sql/report_*.csv")
    trials = pd.read_csv(report)
    assert trials["state"].tolist() == ["COMPLETE"] * 4

    run(f"python -m rl_zoo3.train {PENDULUM} --trial-id 2 -f best {study} {SHORT}", tmp_path)
    config = yaml.unsafe_load((tmp_path / "best/sql/Pendulum-v1_1/Pendulum-v1/config.yml").read_text())
    assert config["learning_rate"] == pytest.approx(trials["params_learning_rate"][2])


def test_multigoal_in_worker_processes_and_on_screen(tmp_path):
    multigoal = "--algo sql --env MaxEnt/MultiGoal-v0"
    run(f"python -m rl_zoo3.train {multigoal} --vec-env subproc --eval-freq -1 {SHORT} n_envs:2", tmp_path)
    assert SQL.load(tmp_path / "logs/sql/MaxEnt-MultiGoal-v0_1/MaxEnt-MultiGoal-v0.zip").n_envs == 2
    assert "Success rate" in run(f"python -m rl_zoo3.enjoy {multigoal} -f logs -n 30", tmp_path)


def test_our_commands_need_no_hook(tmp_path):
    run(f"sb3-maxent train {PENDULUM} {SHORT}", tmp_path, SB3_MAXENT_NO_HOOK="1")
    enjoy = f"python -m sb3_maxent enjoy {PENDULUM} -f logs --no-render -n 200"
    assert "Mean reward" in run(enjoy, tmp_path, SB3_MAXENT_NO_HOOK="1")
