"""The baselines have no replay, no actor and no exact checkpoint, and the Zoo's commands allow for that."""

import argparse
import pickle
import shlex
from pathlib import Path

import pytest
from rl_zoo3.enjoy import enjoy
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.train import train

from sb3_maxent import KLPenaltyPPO
from sb3_maxent.cli import main
from sb3_maxent.zoo import ZOO_ALGOS
from sb3_maxent.zoo.cleaning import clean_hyperparams

SIZES = {"cem": "population_size:10", "ppo_kl": "n_steps:15 n_epochs:1 target_kl:1e-9"}
REQUIRED = dict(policy="MlpPolicy", n_timesteps=1)


def command(name):
    """Each generation or rollout takes 30 steps."""
    flags = "--env Pendulum-v1 --env-kwargs max_episode_steps:3 --eval-freq -1"
    return f"--algo {name} {flags} --hyperparams n_envs:2 {SIZES[name]}"


@pytest.mark.parametrize(
    ("name", "typed", "clean"),
    [
        ("cem", {"Population-Size": "1,000", "initial_std": 2}, {"population_size": 1000, "initial_std": 2.0}),
        ("cem", {"policy_kwargs": {"Net_Arch": "[8.0]"}}, {"policy_kwargs": {"net_arch": [8]}}),
        ("ppo_kl", {"solver": "LBFGS", "target_KL": "1e-2"}, {"solver": "lbfgs", "target_kl": 0.01}),
        ("ppo_kl", {"learning_rate": "LIN_1e-3"}, {"learning_rate": "lin_1e-3"}),
        (
            "ppo_kl",
            {"policy_kwargs": "dict(net_arch=dict(PI=[8.], vf=[4]))"},
            {"policy_kwargs": {"net_arch": {"pi": [8], "vf": [4]}}},
        ),
    ],
)
def test_typed_values(name, typed, clean):
    assert repr(clean_hyperparams(ZOO_ALGOS[name], REQUIRED, typed)) == repr(REQUIRED | clean)


@pytest.mark.parametrize(
    ("name", "typed", "message"),
    [
        ("cem", {"elite_frac": 0.1}, "Did you mean 'elite_fraction'"),
        ("cem", {"learning_rate": 0.1}, "Unknown hyperparameter 'learning_rate'"),
        ("cem", {"policy_kwargs": {"squash_output": True}}, "Unknown policy_kwargs key"),
        ("ppo_kl", {"noise_type": "normal"}, "Unknown hyperparameter 'noise_type'"),
        ("ppo_kl", {"ent_coef": 0.1}, "Unknown hyperparameter 'ent_coef'"),
        ("ppo_kl", {"policy_kwargs": {"n_components": 4}}, "Unknown policy_kwargs key"),
        ("ppo_kl", {"policy": "GMMPolicy"}, "Unknown policy"),
    ],
)
def test_the_keys_of_other_algorithms_are_refused(tmp_path, name, typed, message):
    manager = ExperimentManager(argparse.Namespace(), name, "Pendulum-v1", str(tmp_path / "logs"), hyperparams=typed)
    with pytest.raises(ValueError, match=message):
        manager.setup_experiment()
    assert not (tmp_path / "logs").exists()


@pytest.mark.parametrize("name", SIZES)
def test_a_killed_run_goes_on_with_the_command_that_resume_names(zoo, monkeypatch, capsys, name):
    with monkeypatch.context() as killed:
        killed.setattr(ExperimentManager, "save_trained_model", lambda *_: None)
        zoo(train, f"{command(name)} -n 90 --save-freq 40 -f 'my logs'")
    run = Path("my logs", name, "Pendulum-v1_1")
    (run / "rl_model_120_steps.zip").write_bytes(b"PK")  # cut short by the kill
    count = pickle.loads((run / "Pendulum-v1/vecnormalize.pkl").read_bytes()).obs_rms.count
    zoo(enjoy, f"--algo {name} --env Pendulum-v1 -f 'my logs' --load-checkpoint 80 --no-render -n 3")
    assert "Mean reward" in capsys.readouterr().out

    with pytest.raises(SystemExit, match=f"{name} keeps no exact checkpoint") as refusal:
        main(["resume", str(run)])
    *_, flag, path = shlex.split(str(refusal.value).partition("python -m rl_zoo3.train")[2])
    assert Path(path) == (run / "rl_model_80_steps.zip").resolve()

    zoo(train, f"{command(name)} -n 30 {flag} {shlex.quote(path)}")
    continued = Path("logs", name, "Pendulum-v1_1")
    model = ZOO_ALGOS[name].load(continued / "Pendulum-v1.zip")
    assert model._n_updates == 2 + 1
    assert name == "cem" or model.kl_coef == 1.5**3
    assert pickle.loads((continued / "Pendulum-v1/vecnormalize.pkl").read_bytes()).obs_rms.count >= count + 30 > 110


def test_resume_says_when_a_baseline_saved_nothing(zoo, monkeypatch):
    monkeypatch.setattr(ExperimentManager, "save_trained_model", lambda *_: None)
    zoo(train, f"{command('cem')} -n 1")
    with pytest.raises(SystemExit, match=r"saved no model.*--save-freq"):
        main(["resume", "logs/cem/Pendulum-v1_1"])


def test_a_trial_keeps_the_chosen_solver(zoo):
    flags = "--algo ppo_kl --env CartPole-v1 -n 8 --eval-episodes 1 --storage study.log --study-name study"
    overrides = "--hyperparams n_envs:1 solver:lbfgs lbfgs_iterations:1"
    zoo(train, f"{flags} -optimize --n-trials 1 --no-optim-plots {overrides}")
    zoo(train, f"{flags} --trial-id 0 -f best {overrides}")
    model = KLPenaltyPPO.load("best/ppo_kl/CartPole-v1_1/CartPole-v1.zip")
    assert model.solver == "lbfgs" and model.target_kl != 0.01
