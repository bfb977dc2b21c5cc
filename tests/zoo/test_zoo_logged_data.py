"""The Zoo with a dataset: what it refuses, and where ``enjoy``, ``-i`` and a study get the data."""

from pathlib import Path

import pytest
from gymnasium.envs.classic_control import PendulumEnv
from rl_zoo3.enjoy import enjoy
from rl_zoo3.train import train

from sb3_maxent import CQL, SAC
from sb3_maxent.cli import main
from sb3_maxent.datasets import open_dataset, save_dataset, storage
from sb3_maxent.reports.runs import read_runs
from sb3_maxent.saving.run_folder import read_settings
from tests.saving.runs import logs

TINY = (
    "--env Pendulum-v1 -n 6 --eval-freq 3 --eval-episodes 1 --env-kwargs max_episode_steps:2 "
    "--hyperparams learning_starts:2 buffer_size:10 batch_size:4 policy_kwargs:dict(net_arch=[4])"
)
MODEL = "logs/cql/Pendulum-v1_1/Pendulum-v1.zip"


@pytest.fixture
def data(zoo):
    save_dataset(logs(), "My Data.v1.npz")
    return Path("My Data.v1.npz")


@pytest.fixture
def offline_run(zoo, data):
    zoo(train, f"--algo cql {TINY} dataset:{data}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--algo rlpd", "plain SAC.*--hyperparams dataset:PATH.*dataset:None"),
        ("--algo sqil -optimize", "sqil needs a dataset"),
        ("--algo cql --hyperparams dataset:None", "cql needs a dataset"),
        ("--algo cql -optimize --hyperparams dataset:nowhere.npz", "nowhere.npz does not exist"),
    ],
)
def test_a_run_without_its_data_is_refused_and_leaves_nothing(zoo, tmp_path, flags, message):
    with pytest.raises(ValueError, match=message):
        zoo(train, flags)
    assert not list(tmp_path.iterdir())


def test_rlpd_may_be_asked_to_do_without(zoo):
    zoo(train, f"--algo rlpd {TINY} n_target_critics:1 dataset:None")
    assert SAC.load(MODEL.replace("cql", "rlpd")).dataset is None


def test_enjoy_needs_no_data(zoo, data, offline_run, capsys):
    data.unlink()
    zoo(enjoy, "--algo cql --env Pendulum-v1 -f logs --no-render -n 4")
    assert "Mean reward" in capsys.readouterr().out


def test_an_offline_run_that_will_log_no_return_says_so(zoo, data):
    with pytest.warns(UserWarning, match="before its first evaluation"):
        zoo(train, f"--algo cql {TINY} dataset:{data} --eval-freq 7")


def test_a_continued_model_keeps_its_dataset_but_not_its_offline_updates(zoo, data, offline_run):
    zoo(train, f"--algo rlpd -i {MODEL} {TINY}")
    model = SAC.load(MODEL.replace("cql", "rlpd"))
    assert (model.offline_timesteps, model._n_updates, model.owners.replay.dataset_id) == (
        0,
        6 + 4,
        CQL.load(MODEL).owners.replay.dataset_id,
    )
    assert read_settings(Path("logs/rlpd/Pendulum-v1_1"), "config.yml")["dataset"] == str(data.resolve())


@pytest.mark.parametrize("error", [ConnectionError, SystemExit])
def test_a_run_whose_env_fails_keeps_its_transitions_and_finds_its_dataset(zoo, data, error, monkeypatch):
    steps, step = iter(range(4)), PendulumEnv.step

    def failing(env, action):
        if next(steps, None) is None:
            raise error
        return step(env, action)

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(PendulumEnv, "step", failing)
        zoo(train, f"--algo sac_maxent {TINY} n_envs:1 dataset:{data} --eval-freq -1 --save-replay-buffer")
    model = Path(MODEL.replace("cql", "sac_maxent"))
    assert len(open_dataset(model.with_name("replay_buffer.pkl")).arrays["rewards"]) == 4
    zoo(train, f"--algo sac_maxent -i {model} {TINY} n_envs:1")
    assert read_settings(Path("logs/sac_maxent/Pendulum-v1_2"), "config.yml")["dataset"] == str(data.resolve())


def test_a_continued_model_takes_changed_data_only_if_it_is_named(zoo, data, offline_run):
    save_dataset(logs(n_steps=9), data, overwrite=True)
    with pytest.raises(ValueError, match=r"missing or has changed.*--hyperparams dataset:PATH"):
        zoo(train, f"--algo cql -i {MODEL} {TINY}")
    zoo(train, f"--algo cql -i {MODEL} {TINY} dataset:{data} offline_updates:0")
    assert CQL.load(MODEL.replace("_1", "_2")).owners.replay.dataset_id != CQL.load(MODEL).owners.replay.dataset_id


def test_a_cloned_policy_goes_on_without_its_dataset(zoo, data):
    zoo(train, f"--algo sac_maxent {TINY} dataset:{data} offline_updates:all bc_updates:6")
    data.unlink()
    zoo(train, f"--algo sac_maxent -i {MODEL.replace('cql', 'sac_maxent')} {TINY} dataset:None")
    assert [(run.offline_updates, run.env_steps) for run in read_runs(Path("logs"))] == [(6, 0), (0, 6)]


def test_a_study_reads_its_dataset_once(zoo, data, monkeypatch, capsys):
    reads, read_npz = [], storage.read_npz
    monkeypatch.setattr(storage, "read_npz", lambda path: reads.append(path) or read_npz(path))
    zoo(train, f"--algo cql -optimize --n-trials 2 --n-evaluations 1 --no-optim-plots {TINY} dataset:{data} -n 1")
    assert len(reads) == 1 and "Number of finished trials:  2" in capsys.readouterr().out


@pytest.mark.slow
def test_a_sweep_and_its_report(zoo, data):
    flags = TINY.replace("--env ", "--envs ").split()
    main(["sweep", "--algos", "cql", "--seeds", "0", *flags, f"dataset:{data}", "offline_updates:2"])
    (run,) = read_runs(Path("logs"))
    assert (run.offline_updates, run.env_steps, run.problem) == (2, 4, None)
    assert (run.training.steps.tolist(), run.evaluations.steps.tolist()) == ([4, 6], [3, 6])
    main(["report"])
    assert "| Offline updates | Environment steps |" in Path("report/results.md").read_text(encoding="utf-8")
