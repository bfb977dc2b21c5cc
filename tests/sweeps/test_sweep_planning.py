"""What a sweep decides to train, and where. A stand-in for the training marks each job as finished."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import yaml
from rl_zoo3.utils import get_latest_run_id
from torch import nn

from sb3_maxent.cli import main
from sb3_maxent.datasets import save_dataset
from sb3_maxent.saving.run_folder import Record, read_record
from sb3_maxent.sweeps import process
from sb3_maxent.sweeps.folders import Job, assign_folders, set_aside
from sb3_maxent.sweeps.planning import make_plan
from sb3_maxent.sweeps.training import train
from sb3_maxent.zoo.cleaning import evaluate
from sb3_maxent.zoo.yaml_files import yaml_entry
from tests.saving.runs import logs

HANG = "import time; time.sleep(5)"
SQL = "--algos sql --envs Pendulum-v1 --seeds 0 -conf small.yml"


@pytest.fixture
def sweep(monkeypatch):
    """Give a function that runs the command and returns the folders that it had trained."""
    trained = []

    def pretend(job, should_stop):
        record = read_record(job.folder)
        record.finished = True
        record.write(job.folder)
        trained.append(job.folder.relative_to(Path("logs").absolute()).as_posix())

    def run(arguments):
        trained.clear()
        main(["sweep", *arguments.split()])
        return sorted(trained)

    monkeypatch.setattr(process, "run_job", pretend)
    return run


def edit(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


def test_only_missing_runs_are_trained(sweep):
    first = sweep("--algos sql sac --envs MaxEnt/MultiGoal-v0 --seeds 5 7 5 -conf small.yml")
    assert first == [f"{algo}/MaxEnt-MultiGoal-v0_{number}" for algo in ("sac", "sql") for number in (1, 2)]
    assert sweep("--algos sql --envs MaxEnt/MultiGoal-v0 --seeds 7 6 5 -conf small.yml") == ["sql/MaxEnt-MultiGoal-v0_3"]
    assert [read_record(path).seed for path in sorted(Path("logs/sql").glob("Max*"))] == [5, 7, 6]
    assert get_latest_run_id("logs/sql", "MaxEnt-MultiGoal-v0") == 3


@pytest.mark.parametrize(
    "change", ["-n 999", "--eval-freq 5", "--eval-episodes 9", "--hyperparams gamma:0.5", "--env-kwargs g:1.0"]
)
def test_changed_flags_get_a_new_folder(sweep, change, capsys):
    sweep(SQL)
    assert sweep(f"{SQL} {change}") == ["sql/Pendulum-v1_2"]
    assert "logs/sql/Pendulum-v1_1 has other settings" in capsys.readouterr().out
    assert sweep(SQL) == sweep(f"{SQL} {change}") == []


@pytest.mark.parametrize("same", ["--verbose 0 --device cpu -tb board", "--n-timesteps=1000", "-params Batch-Size:4.0"])
def test_flags_that_change_no_result_are_the_same_run(sweep, same):
    sweep(SQL)
    assert sweep(f"{SQL} {same}") == []


@pytest.mark.parametrize("algo", ["sql", "sac"])
def test_only_the_entry_in_use_counts(sweep, algo):
    command = SQL.replace("sql", algo)
    sweep(command)
    edit("small.yml", "default:", "# A comment\nCartPole-v1: {policy: MlpPolicy}\ndefault:")
    assert sweep(command) == []
    edit("small.yml", "[8]", "[9]")
    assert sweep(command) == [f"{algo}/Pendulum-v1_2"]


def test_a_changed_model_or_python_file_is_a_changed_setting(sweep):
    Path("start.zip").write_text("one")
    Path("conf.py").write_text(
        "hyperparams = dict(default=dict(policy='MlpPolicy', n_timesteps=9, learning_rate=lambda x: 1))"
    )
    command = "--algos sac --envs Pendulum-v1 --seeds 0 -conf conf.py -i start.zip"
    assert (sweep(command), sweep(command)) == (["sac/Pendulum-v1_1"], [])
    edit("start.zip", "one", "another")
    assert sweep(command) == ["sac/Pendulum-v1_2"]
    edit("conf.py", "x: 1", "x: 0.5")
    assert sweep(command) == ["sac/Pendulum-v1_3"]


@pytest.mark.parametrize("model", ["lower/Task-v0.zip", "lower/checkpoints/checkpoint-000001/model.zip"])
def test_a_changed_model_in_a_named_folder_is_a_changed_setting(sweep, model):
    for name in ("lower/Task-v0/args.yml", model):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("one")
    command = "--algos sac_hierarchy --envs Pendulum-v1 --seeds 0 --hyperparams lower_level:lower"
    assert (sweep(command), sweep(command)) == (["sac_hierarchy/Pendulum-v1_1"], [])
    edit(model, "one", "another")
    assert sweep(command) == ["sac_hierarchy/Pendulum-v1_2"]


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("data.npz", "data.npz"),
        ("~/Data", "Data.npz"),
        *(pytest.param(name, "store/arm/logs-v0", marks=pytest.mark.slow) for name in ("store/arm/logs-v0", "arm/logs-v0")),
    ],
)
def test_a_changed_dataset_is_a_changed_setting(sweep, monkeypatch, capsys, name, path):
    if not path.endswith(".npz"):
        pytest.importorskip("minari")
    for variable, folder in {"HOME": ".", "USERPROFILE": ".", "MINARI_DATASETS_PATH": "store"}.items():
        monkeypatch.setenv(variable, str(Path(folder).absolute()))
    command = f"--algos cql --envs Pendulum-v1 --seeds 0 --hyperparams dataset:{name}"
    save_dataset(logs(n_steps=3), path)
    assert (sweep(command), sweep(command)) == (["cql/Pendulum-v1_1"], [])
    save_dataset(logs(n_steps=4), path, overwrite=True)
    assert sweep(command) == ["cql/Pendulum-v1_2"]
    assert "other settings (dataset checksum)" in capsys.readouterr().out


def test_a_run_refuses_a_dataset_that_changed_after_the_sweep_began():
    save_dataset(logs(n_steps=3), "data.npz")
    job = make_plan("cql", "Pendulum-v1", ["-n", "1", "--hyperparams", "dataset:data.npz"]).job(Path("logs/cql/run"), seed=0)
    job.folder.mkdir(parents=True)
    save_dataset(logs(n_steps=4), "data.npz", overwrite=True)
    with pytest.raises(ValueError, match="not the one that the sweep began with"):
        train(job)


def test_other_folders_are_left_alone(sweep):
    Path("logs/sql/Pendulum-v1_4").mkdir(parents=True)
    Path("logs/sql/Pendulum-v1_4/sweep.json").write_text("not ours")
    assert sweep(SQL) == ["sql/Pendulum-v1_5"]
    assert [path.read_text() for path in Path("logs/sql/Pendulum-v1_4").iterdir()] == ["not ours"]


def test_concurrent_sweeps_agree_on_the_folders():
    def assign(_):
        return assign_folders(Path("logs/sql"), "Task-v0", [Record("Task-v0", seed, {}) for seed in range(4)])

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(assign, range(6))) == 6 * [[Path(f"logs/sql/Task-v0_{number}") for number in range(1, 5)]]


def test_a_restart_deletes_nothing():
    (folder,) = assign_folders(Path("logs/ppo"), "Task-v0", [Record("Task-v0", 0, {})])
    for attempt in "12":
        (folder / "best_model.zip").write_text(attempt)
        set_aside(folder)
    assert [(folder / "earlier" / attempt / "best_model.zip").read_text() for attempt in "12"] == ["1", "2"]
    assert {path.name for path in folder.iterdir()} == {"earlier", "sweep.json"}


def test_a_pair_that_cannot_start_fails_alone(sweep, capsys):
    with pytest.raises(SystemExit) as stop:
        sweep(f"{SQL} --envs Pendulum-v9")
    assert stop.value.code == 1
    assert "Failed: sql Pendulum-v9: Pendulum-v9 not found" in capsys.readouterr().err
    assert read_record(Path("logs/sql/Pendulum-v1_1")).finished


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--algos sqll --envs Pendulum-v1", "Did you mean 'sql'"),
        (f"{SQL} --eval-frequency 3", "unrecognized arguments: --eval-frequency 3. `sb3-maxent train --zoo-help`"),
        (f"{SQL} -conf nowhere.yml", "There is no file nowhere.yml"),
        ("--algos rlpd --envs Pendulum-v1", "rlpd needs a dataset"),
        (f"{SQL} --hyperparams dataset:nowhere.npz", "nowhere.npz does not exist"),
        (f"{SQL} -optimize", "does not tune"),
        (f"{SQL} --seeds -1", "--seeds must be"),
        (f"{SQL} --n-jobs 0", "--n-jobs must be"),
        (f"{SQL} -f small.yml", "small.yml cannot be a log folder"),
        (f"{SQL} --scheduler=", "--scheduler is empty"),
        (f"{SQL} --scheduler 127.0.0.1:1", "needs Dask.*pip install distributed"),
        ("--algos sac --envs Pendulum-v1 --trial-id 0", "needs the --storage and --study-name"),
        ("--algos sac --envs Pendulum-v1 --storage study.log --study-name study", "Add --trial-id best"),
        ("--algos sac --envs Pendulum-v1 --hyperparams tau:0.1 -params tau:0.2", "tau twice"),
    ],
)
def test_a_mistake_gets_one_line(sweep, arguments, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(SystemExit, match=message) as stop:
        sweep(arguments)
    assert "\n" not in stop.value.code
    assert not list(Path().glob("logs/*"))


@pytest.mark.parametrize("algo", ["sql", "sac"])
def test_the_written_entry_gives_the_same_hyperparameters(algo):
    policy_kwargs = "policy_kwargs:dict(net_arch=[8],activation_fn=__import__('torch').nn.Tanh)"
    plan = make_plan(algo, "Pendulum-v1", ["-n", "77", "--hyperparams", "tau:1e-05", policy_kwargs])
    Path("entry.yml").write_text(plan.entry)
    again, *_ = pickle.loads(make_plan(algo, "Pendulum-v1", ["-conf", "entry.yml"]).hyperparams)
    assert (again["n_timesteps"], again["tau"]) == (77, 1e-5)
    assert evaluate("policy_kwargs", again["policy_kwargs"]).items() >= dict(net_arch=[8], activation_fn=nn.Tanh).items()


def test_an_entry_names_classes_but_no_functions():
    entry = yaml.safe_load(yaml_entry("Task-v0", {"replay_buffer_class": ThreadPoolExecutor}))["Task-v0"]
    assert evaluate("replay_buffer_class", entry["replay_buffer_class"]) is ThreadPoolExecutor
    assert yaml_entry("Task-v0", {"learning_rate": lambda progress: 1}) is None


@pytest.mark.parametrize("is_held", [False, True])
def test_a_stopped_sweep_does_not_signal_a_run_that_is_already_writing_its_checkpoint(monkeypatch, is_held):
    for name in ("os", "sys", "time", "signal"):
        monkeypatch.setattr(process, name, MagicMock())
    monkeypatch.setattr(process, "is_signal_held", lambda: is_held)
    process._stop_with_parent()
    assert process.signal.raise_signal.called != is_held


def test_a_run_that_cannot_end_itself_is_killed_after_the_grace_period(monkeypatch, tmp_path):
    start = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda _, **options: start([sys.executable, "-c", HANG], **options))
    monkeypatch.setattr(process, "GRACE_SECONDS", 0.1)
    assert "signal 9" in process.run_job(Job(tmp_path, [], b"", tmp_path), lambda: True)


def test_no_flag_is_lost_and_no_change_of_the_entry_is_hidden(sweep, capsys):
    sweep("--algos sac sql --envs MountainCar-v0 --seeds 0 -conf small.yml -params tau:0.5 -params gamma:0.5")
    assert read_record(Path("logs/sac/MountainCar-v0_1")).settings.items() >= dict(tau=0.5, gamma=0.5).items()
    sweep("--algos sql --envs Hopper-v5 --seeds 0 -params callback:rl_zoo3.callbacks.ParallelTrainCallback")
    assert "sql Hopper-v5: recipe becomes False, because ParallelTrainCallback" in capsys.readouterr().out


def test_a_zip_that_no_setting_names_is_no_input(sweep):
    sweep(SQL)
    Path("MlpPolicy.zip").touch()
    assert sweep(SQL) == []


def test_a_clusters_copy_does_not_replace_what_was_edited_meanwhile():
    cluster = pytest.importorskip("sb3_maxent.sweeps.cluster")
    (folder,) = assign_folders(Path("logs/sql"), "Task-v0", [Record("Task-v0", 0, {})])
    for name in ("hyperparams.yml", "sweep.log"):
        (folder / name).write_text("sent")
    sent = cluster.pack(folder)
    (folder / "hyperparams.yml").write_text("edited")
    cluster.unpack(sent, folder, cluster.edited_since(sent, folder))
    assert {path.name: path.read_text() for path in folder.glob("earlier/1/*")} == {"hyperparams.yml": "edited"}
