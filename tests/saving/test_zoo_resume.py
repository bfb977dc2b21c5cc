"""``sb3-maxent resume`` turns an interrupted Zoo run into the run that was never interrupted."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from rl_zoo3.train import train
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import load_results

from sb3_maxent import CQL, SAC
from sb3_maxent.cli import main
from sb3_maxent.datasets import save_dataset
from sb3_maxent.saving.checkpoints import checkpoint_paths, newest_intact_checkpoint
from tests.saving.runs import CHILD_ENVIRONMENT, logs, run_python, tiny_model, weights

CONFIG = """
Pendulum-v1:
  n_timesteps: 120
  n_envs: 2
  policy: MlpPolicy
  policy_kwargs: dict(net_arch=[8])
  learning_rate: lin_0.01
  learning_starts: 20
  batch_size: 8
  buffer_size: 100
  normalize: true
  noise_type: ornstein-uhlenbeck
  noise_std: 0.3
  env_kwargs: {max_episode_steps: 7}
  callback: tests.saving.test_zoo_resume.Interrupt
"""
RUN = Path("logs/sac_maxent/Pendulum-v1_1")
TRAIN = "--algo sac_maxent --env Pendulum-v1 -conf config.yml --seed 1 --save-freq 50 --eval-freq 16 --eval-episodes 1"
TRAIN_ARGUMENTS = [*TRAIN.split(), "--device", "cpu", "--verbose", "0"]


class Interrupt(BaseCallback):
    """With INTERRUPT="STEP HOW" in the environment, sends a signal or crashes. It also counts its steps."""

    n_steps = 0

    def _on_step(self):
        self.n_steps += self.training_env.num_envs
        assert self.n_steps == self.num_timesteps
        step, how = os.environ.get("INTERRUPT", "0 never").split()
        if self.num_timesteps == int(step):
            if how == "crash":
                raise MemoryError
            if how == "resume":
                os.environ["INTERRUPT"] = "0 never"  # or a resume that is wrongly let in would start the next one
                with ThreadPoolExecutor(1) as pool, pytest.raises(SystemExit, match="Another process is training in"):
                    pool.submit(main, ["resume", str(RUN)]).result()  # locks treat a thread like a process
                return True
            signal.raise_signal(signal.Signals[how])
        return True

    def get_checkpoint_state(self):
        return self.n_steps

    def set_checkpoint_state(self, state):
        self.n_steps = state


class Cable(gym.Wrapper):
    """Fails in this step of a training env, or if that is negative, of the evaluation env. It then gives no state either."""

    fails_at, n_steps = 0, 0

    def step(self, action):
        self.n_steps += 1 if self.env.results_writer else -1
        self.get_checkpoint_state()
        return super().step(action)

    def get_checkpoint_state(self):
        if self.n_steps == self.fails_at != 0:
            raise ConnectionError("unplugged")

    def set_checkpoint_state(self, state):
        pass


def train_in(folder, *arguments, interrupt="0 never"):
    (folder / "config.yml").write_text(CONFIG)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("INTERRUPT", interrupt)
        patch.setattr(sys, "argv", ["train", *TRAIN_ARGUMENTS, *arguments])
        try:
            train()
        except MemoryError:
            assert interrupt.endswith("crash")
        finally:
            signal.signal(signal.SIGINT, previous_handler)
    return folder / RUN


def results(run, algorithm=SAC):
    """Return all that a run leaves, without times."""
    with np.load(run / "evaluations.npz") as evaluations:
        history = {key: array.tolist() for key, array in evaluations.items()}
    assert load_results(str(run))["t"].min() > 0
    return {
        "evaluations": history,
        "episodes": [[row.split(",")[:2] for row in path.read_text().splitlines()[1:]] for path in sorted(run.glob("*.csv"))],
        "models": {path.name: weights(algorithm.load(path, device="cpu")) for path in run.glob("*.zip")},
    }


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    expected = results(train_in(tmp_path_factory.mktemp("unbroken")))
    assert expected["evaluations"]["timesteps"] == list(range(16, 120, 16))
    assert [len(rows) for rows in expected["episodes"]] == [1 + 8] * 2
    assert {"best_model.zip", "Pendulum-v1.zip", "rl_model_100_steps.zip"} < expected["models"].keys()
    return expected


@pytest.mark.parametrize("interrupt", ["6 crash", "98 crash", "116 crash", "70 SIGINT"])
def test_resume_finishes_the_run_as_if_nothing_had_happened(tmp_path, unbroken, interrupt):
    run = train_in(tmp_path, interrupt=interrupt)
    assert (run / "Pendulum-v1.zip").exists() == interrupt.endswith("SIGINT")
    main(["resume", str(run)])
    assert results(run) == unbroken


def test_a_moved_run_with_broken_logs_resumes_and_is_interrupted_again(tmp_path, unbroken, monkeypatch):
    (tmp_path / "home").mkdir()
    run = shutil.move(train_in(tmp_path / "home", interrupt="60 crash"), tmp_path / "moved")
    shutil.rmtree(tmp_path / "home")
    os.truncate(run / "evaluations.npz", 10)
    os.truncate(run / "0.monitor.csv", 10)

    monkeypatch.setenv("INTERRUPT", "110 crash")
    with pytest.warns(UserWarning, match="has lost rows"), pytest.raises(MemoryError):
        main(["resume", str(run)])
    monkeypatch.delenv("INTERRUPT")
    main(["resume", str(run)])
    assert results(run) == unbroken


def test_a_run_that_is_being_trained_or_resumed_refuses_a_second_writer(tmp_path, unbroken, monkeypatch):
    assert results(train_in(tmp_path, interrupt="60 resume")) == unbroken
    shutil.rmtree(tmp_path / "logs")
    run = train_in(tmp_path, interrupt="60 crash")
    monkeypatch.setenv("INTERRUPT", "80 resume")
    main(["resume", str(run)])
    assert results(run) == unbroken


def test_runs_that_start_together_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.setattr("rl_zoo3.exp_manager.get_latest_run_id", lambda *args: 0)  # each looked before any had a folder
    for length in (2, 4, 6):
        run = train_in(tmp_path, "-n", str(length))
    assert [SAC.load(path).num_timesteps for path in sorted(run.parent.glob("*/Pendulum-v1.zip"))] == [2, 4, 6]


def test_a_monitor_file_or_evaluations_that_were_edited_are_written_anew_and_kept_as_copies(tmp_path, unbroken):
    run = train_in(tmp_path, interrupt="60 crash")
    (run / "0.monitor.csv").write_bytes((run / "0.monitor.csv").read_bytes().replace(b",", b";"))
    (run / "1.monitor.csv").write_bytes((run / "1.monitor.csv").read_bytes() + b"# the arm slipped here")
    np.savez(run / "evaluations.npz", mine=[1])
    edited = {name: (run / name).read_bytes() for name in ("0.monitor.csv", "1.monitor.csv", "evaluations.npz")}
    with pytest.warns(UserWarning, match=r"was edited.*0\.monitor\.csv\.1\.bak"):
        main(["resume", str(run)])
    assert results(run) == unbroken
    assert {path.name.removesuffix(".1.bak"): path.read_bytes() for path in run.glob("*.bak")} == edited


@pytest.mark.parametrize(("fails_at", "n_saved"), [(30, 58), (-10, 30)], ids=["training", "evaluation"])
def test_a_run_whose_env_fails_keeps_its_steps_and_logs(tmp_path, monkeypatch, fails_at, n_saved):
    wrapper = "env_wrapper:'tests.saving.test_zoo_resume.Cable'"
    monkeypatch.setattr(Cable, "fails_at", fails_at)
    with pytest.raises(ConnectionError, match="unplugged"):
        train_in(tmp_path, "--hyperparams", wrapper)
    run = tmp_path / RUN
    assert (
        sum(segment.stop - segment.start for segment in newest_intact_checkpoint(run / "checkpoints").segments) * 2 == n_saved
    )
    rows = (run / "0.monitor.csv").read_text()

    monkeypatch.setattr(Cable, "fails_at", 0)
    with pytest.warns(UserWarning, match="new episode.*an error"):
        main(["resume", str(run)])
    assert SAC.load(run / "Pendulum-v1.zip").num_timesteps == 120
    assert (run / "0.monitor.csv").read_text().startswith(rows)
    assert (np.diff(np.loadtxt(run / "0.monitor.csv", delimiter=",", skiprows=2)[:, 2]) > 0).all()


def test_the_monitors_go_on_although_the_env_starts_anew(tmp_path):
    opaque = "env_wrapper:'tests.saving.test_env_state.OpaqueWrapper'"
    run = train_in(tmp_path, "--hyperparams", opaque, interrupt="102 crash")
    (run / "1.monitor.csv").unlink()
    with pytest.warns(UserWarning, match="new episode"), pytest.warns(UserWarning, match="lost rows"):
        main(["resume", str(run)])
    for rank in range(2):
        times = np.loadtxt(run / f"{rank}.monitor.csv", delimiter=",", skiprows=2)[:, 2]
        assert len(times) == 8 and (np.diff(times) > 0).all()


@pytest.mark.parametrize(
    ("write", "name"),
    [
        ("csv.DictWriter.writerow", r"0\.monitor\.csv"),
        ("stable_baselines3.common.callbacks.np.savez", r"evaluations\.npz"),
        ("stable_baselines3.common.base_class.save_to_zip_file", r"\w+\.zip"),
    ],
)
def test_a_full_disk_names_the_file_and_the_run_can_go_on_later(tmp_path, unbroken, monkeypatch, write, name):
    def fail(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = train_in(tmp_path, interrupt="6 crash")
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=rf"Cannot write to \S+_1.{name}: No space"):
        patch.setattr(write, fail)
        main(["resume", str(run)])
    main(["resume", str(run)])
    assert results(run) == unbroken


def test_logs_go_back_with_a_damaged_checkpoint(tmp_path, unbroken):
    run = train_in(tmp_path, "-tb", "boards", interrupt="116 crash")
    (checkpoint_paths(run / "checkpoints")[0] / "state.safetensors").unlink()
    (tmp_path / "boards/Pendulum-v1/SAC_2").mkdir()
    with pytest.warns(UserWarning, match="is damaged"):
        main(["resume", str(run)])
    assert results(run) == unbroken
    assert [path.parent.name for path in tmp_path.glob("boards/*/*/events*")] == ["SAC_1"] * 2


def test_a_finished_run_is_not_trained_again_but_gets_its_final_zip(tmp_path, unbroken, capsys):
    run = train_in(tmp_path)
    (run / "Pendulum-v1.zip").unlink()
    main(["resume", str(run)])
    assert "already finished" in capsys.readouterr().out
    assert results(run) == unbroken


def test_a_finished_run_keeps_copies_of_the_files_that_resume_would_change(tmp_path):
    run = train_in(tmp_path, "-n", "24", "--save-replay-buffer")
    main(["resume", str(run)])
    assert not list(run.glob("*.bak"))
    tiny_model().save(run / "Pendulum-v1.zip")
    before = {name: (run / name).read_bytes() for name in ("Pendulum-v1.zip", "replay_buffer.pkl")}
    main(["resume", str(run), "--no-replay"])
    assert {name: (run / f"{name}.1.bak").read_bytes() for name in before} == before


def test_folders_that_cannot_be_resumed_are_named(tmp_path):
    with pytest.raises(SystemExit, match="is not a folder"):
        main(["resume", str(tmp_path / "nowhere")])
    with pytest.raises(SystemExit, match="not the folder of a Zoo run"):
        main(["resume", str(tmp_path)])
    with pytest.raises(SystemExit, match=r"no checkpoint.*--save-freq"):
        main(["resume", str(train_in(tmp_path, "--save-freq", "-1", "-n", "2"))])


def test_the_zoos_own_algorithms_keep_no_checkpoint(tmp_path):
    train_in(tmp_path, "--algo", "sac", "-n", "2")
    assert (tmp_path / "logs/sac/Pendulum-v1_1/Pendulum-v1.zip").exists()
    assert not list(tmp_path.rglob("checkpoints"))


def train_on_logs(folder, interrupt="0 never", offline_updates=20):
    """Train CQL for 40 steps, on a dataset with a relative path."""
    folder.mkdir(exist_ok=True)
    save_dataset(logs(), folder / "data.npz")
    hyperparams = f"dataset:data.npz offline_updates:{offline_updates} learning_starts:10 calibrated:true n_action_samples:1"
    train_in(folder, *f"--algo cql -n 40 --save-freq 12 --hyperparams {hyperparams}".split(), interrupt=interrupt)
    return folder / "logs/cql/Pendulum-v1_1"


@pytest.fixture(scope="module")
def unbroken_on_logs(tmp_path_factory):
    return results(train_on_logs(tmp_path_factory.mktemp("unbroken")), CQL)


@pytest.mark.parametrize(
    "interrupt",
    ["14 crash", *(pytest.param(when, marks=pytest.mark.slow) for when in ("2 crash", "10 SIGINT", "20 SIGINT", "28 crash"))],
)
def test_a_run_that_begins_offline_resumes_from_another_directory(tmp_path, unbroken_on_logs, interrupt):
    main(["resume", str(run := train_on_logs(tmp_path, interrupt))])
    assert results(run, CQL) == unbroken_on_logs


@pytest.mark.slow
def test_a_run_that_stays_offline_resumes(tmp_path):
    runs = [train_on_logs(tmp_path / how.split()[1], how, "all") for how in ("0 never", "26 crash")]
    main(["resume", str(runs[1])])
    assert len({weights(CQL.load(run / "Pendulum-v1.zip")) for run in runs}) == 1
    np.testing.assert_array_equal(*(np.load(run / "evaluations.npz")["results"] for run in runs))


@pytest.mark.slow
def test_a_dataset_may_move_with_its_run_but_not_change(tmp_path, unbroken_on_logs, monkeypatch):
    run = train_on_logs(tmp_path / "old", "14 crash").relative_to(tmp_path / "old")
    monkeypatch.chdir(shutil.move(tmp_path / "old", tmp_path / "new"))
    Path("data.npz").rename("kept.npz")
    with pytest.raises(SystemExit, match=r"data.npz does not exist.*new path in \S+config.yml"):
        main(["resume", str(run)])
    save_dataset(logs(n_steps=39), "data.npz")
    with pytest.raises(SystemExit, match="is not the one"):
        main(["resume", str(run)])
    config = run / "Pendulum-v1/config.yml"
    config.write_text(config.read_text().replace("data.npz", "kept.npz"))
    main(["resume", str(run)])
    assert results(run, CQL) == unbroken_on_logs


@pytest.mark.slow
@pytest.mark.parametrize(("name", "vec_env"), [("SIGKILL", "dummy"), ("SIGTERM", "subproc")])
def test_the_commands_survive_a_real_signal(tmp_path, tmp_path_factory, name, vec_env):
    # The two kinds of VecEnv round rewards differently.
    unbroken = results(train_in(tmp_path_factory.mktemp("unbroken"), "--vec-env", vec_env))
    (tmp_path / "config.yml").write_text(CONFIG)
    command = [sys.executable, "-m", "sb3_maxent", "train", *TRAIN_ARGUMENTS, "--vec-env", vec_env]
    stopped = subprocess.run(command, cwd=tmp_path, env={**CHILD_ENVIRONMENT, "INTERRUPT": f"90 {name}"}, timeout=600)
    assert stopped.returncode == -signal.Signals[name]
    printed = run_python("-m", "sb3_maxent", "resume", RUN.name, cwd=tmp_path / RUN.parent)
    assert ("Resuming at step 90" in printed) == (name == "SIGTERM")
    assert results(tmp_path / RUN) == unbroken
