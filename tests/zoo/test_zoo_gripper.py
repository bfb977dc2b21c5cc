"""The Zoo with a memory, hybrid actions and masks. The gripper raises an error at any forbidden action."""

import runpy
from pathlib import Path

import numpy as np
import optuna
import pytest
from rl_zoo3.enjoy import enjoy
from rl_zoo3.train import train
from rl_zoo3.utils import create_test_env

from sb3_maxent import SAC
from sb3_maxent.cli import main
from sb3_maxent.masks import masked_env
from sb3_maxent.zoo import ZOO_ALGOS
from sb3_maxent.zoo.cleaning import clean_hyperparams
from tests.zoo.test_zoo_commands import run

# Without masks, an untrained policy could take only allowed actions by luck.
pytestmark = pytest.mark.filterwarnings("error:This model obeys action masks")

NAMES = ["sac_lstm", "sql_lstm"]
GRIPPER = "--env MaxEnt/Gripper-v0"
TINY = (
    "-n 24 --seed 0 --eval-episodes 1 --env-kwargs max_episode_steps:7 --hyperparams learning_starts:12 buffer_size:100 "
    "batch_size:8 n_envs:2 train_freq:2 gradient_steps:1 normalize:True"
)
REQUIRED = dict(policy="MlpLstmPolicy", n_timesteps=1)


def final_model(name, number=1):
    return Path(f"logs/{name}/MaxEnt-Gripper-v0_{number}/MaxEnt-Gripper-v0.zip")


@pytest.mark.parametrize("name", NAMES)
def test_train_enjoy_and_continue(zoo, capsys, name):
    zoo(train, f"--algo {name} {GRIPPER} --eval-freq 12 --n-eval-envs 2 --save-replay-buffer {TINY}")
    assert np.load(final_model(name).with_name("evaluations.npz"))["timesteps"].tolist() == [12, 24]
    for flags in ("--stochastic", "--load-best"):
        zoo(enjoy, f"--algo {name} {GRIPPER} -f logs --no-render -n 15 {flags}")
        assert masked_env.get() is None
    assert "Success rate" in capsys.readouterr().out

    zoo(train, f"--algo {name} {GRIPPER} --eval-freq 12 -i {final_model(name)} {TINY}")
    assert "Loading replay buffer" in capsys.readouterr().out
    first, second = (ZOO_ALGOS[name].load(final_model(name, number)) for number in (1, 2))
    assert second._n_updates > first._n_updates > 0


@pytest.mark.parametrize("name", NAMES)
def test_a_trials_evaluations_obey_the_masks(zoo, name):
    study = "--storage study.log --study-name study"
    zoo(train, f"--algo {name} {GRIPPER} -optimize --n-trials 1 --n-evaluations 2 --no-optim-plots {study} {TINY}")
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("study.log"))
    (trial,) = optuna.load_study(storage=storage, study_name="study").trials
    assert trial.state.name == "COMPLETE" and len(trial.intermediate_values) == 2
    assert ("n_particles" in trial.params) == (name == "sql_lstm")


@pytest.mark.parametrize("name", NAMES)
def test_resume_gives_the_uninterrupted_run(zoo, monkeypatch, name):
    def crash(model, *args, **kwargs):
        if model.num_timesteps > 16:
            raise MemoryError
        original(model, *args, **kwargs)

    command, original = f"--algo {name} {GRIPPER} --eval-freq 10 --save-freq 16 {TINY}", ZOO_ALGOS[name].train
    zoo(train, command)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(ZOO_ALGOS[name], "train", crash)
        zoo(train, command)
    main(["resume", str(final_model(name, 2).parent)])
    weights = (ZOO_ALGOS[name].load(final_model(name, number)).policy.parameters_to_vector() for number in (1, 2))
    np.testing.assert_array_equal(*weights)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_both_video_commands_and_export(zoo, capsys, name):
    def record_video():
        runpy.run_module("rl_zoo3.record_video", run_name="__main__")

    zoo(train, f"--algo {name} {GRIPPER} --eval-freq -1 {TINY}")
    zoo(record_video, f"--algo {name} {GRIPPER} -f logs -n 10 -o videos --stochastic --no-render")
    assert list(Path("videos").glob("*.mp4"))
    main(["video", str(folder := final_model(name).parent), "--stochastic"])
    assert "in 7 steps" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="cannot be composed"):
        main(["compose", str(folder), str(folder)])

    onnxruntime = pytest.importorskip("onnxruntime")
    main(["export", str(folder)])
    assert "The graph has a state" in capsys.readouterr().out
    inputs = onnxruntime.InferenceSession(folder / "policy.onnx").get_inputs()
    assert [port.name for port in inputs] == ["sensors", "action_mask", "state.h", "state.c", "state.previous_action"]
    assert inputs[1].type == "tensor(bool)"


@pytest.mark.slow
def test_the_commands_in_processes_of_their_own(tmp_path):
    strict, task = dict(PYTHONWARNINGS="error:This model obeys action masks"), f"--algo sac_lstm {GRIPPER}"
    run(f"python -m rl_zoo3.train {task} --eval-freq 12 {TINY}", tmp_path, **strict)
    flags = f"{task} -f logs --no-render -n 15 --stochastic"
    assert "Success rate" in run(f"python -m rl_zoo3.enjoy {flags}", tmp_path, **strict)
    assert "Success rate" in run(f"python -m sb3_maxent enjoy {flags}", tmp_path, SB3_MAXENT_NO_HOOK="1", **strict)


def test_a_users_own_test_env_is_not_asked_for_masks():
    create_test_env("MaxEnt/Gripper-v0", should_render=False, hyperparams={})
    assert masked_env.get() is None


def test_the_arguments_are_cleaned():
    typed = {"Action-Masking": "Yes", "discrete_ent_coef": "Auto_0.1", "discrete_target_entropy": "3e-1", "N_windows": 8.0}
    typed |= dict(window_length="32", burn_in="1e1", policy_kwargs={"LSTM_hidden_size": 16.0, "n_lstm_layers": "2"})
    clean = dict(action_masking=True, discrete_ent_coef="auto_0.1", discrete_target_entropy=0.3, n_windows=8)
    clean |= dict(window_length=32, burn_in=10, policy_kwargs=dict(lstm_hidden_size=16, n_lstm_layers=2))
    assert repr(clean_hyperparams(SAC, REQUIRED | dict(policy="MlpLSTMPolicy"), typed)) == repr(REQUIRED | clean)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("action_masking:maybe", "must be True or False"),
        ("action_masks:True", "Did you mean 'action_masking'"),
        ("discrete_ent_coef:often", "discrete_ent_coef"),
        ("discrete_target_entropy:5", "discrete_target_entropy"),
        ("n_windows:0", "n_windows must be"),
        ("window_length:2.5", "window_length is a count"),
        ("burn_in:-1", "burn_in must be"),
        ("policy_kwargs:dict(lstm_hidden_size=0)", "lstm_hidden_size must be"),
        ("policy_kwargs:dict(n_lstm_layers=1.5)", "n_lstm_layers is a count"),
    ],
)
def test_a_wrong_argument_is_named(zoo, mistake, message):
    with pytest.raises(ValueError, match=message):
        zoo(train, f"--algo sac_lstm {GRIPPER} {TINY} {mistake}")
