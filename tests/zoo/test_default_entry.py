"""The ``default`` entries serve any environment, and a run that is refused leaves nothing behind."""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import spaces
from rl_zoo3.enjoy import enjoy
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.train import train

from sb3_maxent.datasets import record, save_dataset
from sb3_maxent.sweeps import training
from sb3_maxent.zoo import ZOO_ALGOS
from sb3_maxent.zoo.algos import NEED_DATASET
from sb3_maxent.zoo.refusals import removing_unused
from tests.tasks import SpacesEnv, box

IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
GRID = spaces.Box(0, 255, (7, 7, 3), np.uint8)
MIXED = spaces.Dict({"camera": IMAGE, "joints": box(2), "mode": spaces.Discrete(3)})
SMALL = {"cem": dict(n_envs=1), "ppo_kl": dict(n_envs=1), "sac_parallel": dict(n_envs=2, buffer_size=10)}


@pytest.fixture
def unlisted(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def register(space, action_space=None):
        spec = gym.envs.registration.EnvSpec("Unlisted-v0", lambda: SpacesEnv(space, action_space or box(1)))
        monkeypatch.setitem(gym.registry, spec.id, spec)

    return register


def save_logs():
    env = gym.make("Unlisted-v0")
    save_dataset(record(env, lambda _obs: env.action_space.sample(), n_steps=10, seed=0), "logs.npz")
    return "logs.npz"


def set_up(name, config=None, **overrides):
    """Return the model, and the hyperparameters in its run's folder."""
    hyperparams = SMALL.get(name, dict(buffer_size=10)) | overrides
    hyperparams |= dict(dataset=save_logs()) if name in NEED_DATASET else {}
    settings = dict(hyperparams=hyperparams, config=config, eval_freq=-1, verbose=0)
    manager = ExperimentManager(argparse.Namespace(), name, "Unlisted-v0", "logs", **settings)
    model, _ = manager.setup_experiment()
    return model, yaml.unsafe_load(Path(manager.params_path, "config.yml").read_text())


@pytest.mark.parametrize("name", [name for name in ZOO_ALGOS if name not in ("vds", "sac_hierarchy")])
@pytest.mark.parametrize("space", [IMAGE, MIXED], ids=["image", "dict"])
def test_every_name_fits_its_policy(unlisted, name, space):
    unlisted(space, spaces.Discrete(2) if name == "soft_rainbow" else None)
    # SB3 cannot stack a Discrete observation.
    model, saved = set_up(name, **(dict(frame_stack=None) if name == "drq" else {}))
    assert model.policy_class is model.policy_aliases[saved["policy"]]
    assert any(weight.ndim == 4 for weight in model.policy.parameters()) == (name != "cem")


@pytest.mark.parametrize("name", ["sql", "ppo_kl"])
@pytest.mark.parametrize("space", [box(2), GRID, spaces.Discrete(3)], ids=["vector", "grid", "discrete"])
def test_other_observations_keep_the_mlp(unlisted, name, space):
    unlisted(space)
    assert set_up(name)[1]["policy"] == "MlpPolicy"


def test_the_wrapped_observations_count(unlisted):
    unlisted(MIXED)
    assert set_up("sql", env_wrapper="gymnasium.wrappers.FlattenObservation")[1]["policy"] == "MlpPolicy"


def test_stacked_colour_frames_get_the_cnn(unlisted):
    unlisted(spaces.Box(0, 255, (2, 36, 36, 3), np.uint8))
    assert set_up("sql")[1]["policy"] == "CnnPolicy"


def test_a_sweeps_entry_names_the_fitted_policy(zoo, unlisted):
    unlisted(IMAGE)
    plan = training.make_plan("sql", "Unlisted-v0", ["-n", "2", "--eval-freq", "-1", "--hyperparams", "buffer_size:4"])
    (folder := Path("logs/sql/Unlisted-v0_1")).mkdir(parents=True)
    (folder / "hyperparams.yml").write_text(plan.entry)
    training.train(plan.job(folder, seed=0))
    assert yaml.safe_load((folder / "hyperparams.yml").read_text())["Unlisted-v0"]["policy"] == "CnnPolicy"


def test_what_the_user_chose_stays(unlisted):
    unlisted(IMAGE)
    Path("own.yml").write_text("default: {policy: MlpPolicy, n_timesteps: 1}")
    assert set_up("sql", Policy="MlpPolicy")[1]["policy"] == set_up("sql", "own.yml")[1]["policy"] == "MlpPolicy"
    assert set_up("ppo_kl", normalize=True)[0].get_vec_normalize_env().norm_obs


@pytest.mark.parametrize(("name", "sizes"), [("sql", "buffer_size:20 learning_starts:8"), ("ppo_kl", "n_envs:1 n_steps:8")])
def test_a_fitted_run_trains_and_replays(zoo, unlisted, capsys, name, sizes):
    unlisted(MIXED)
    zoo(train, f"--algo {name} --env Unlisted-v0 -n 10 --eval-freq 8 --eval-episodes 1 --hyperparams batch_size:4 {sizes}")
    zoo(enjoy, f"--algo {name} --env Unlisted-v0 -f logs --no-render -n 8")
    assert "Mean reward" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", NEED_DATASET)
@pytest.mark.parametrize(
    ("space", "actions"),
    [(IMAGE, spaces.Discrete(3)), (MIXED, box(1)), (spaces.Discrete(3), spaces.MultiDiscrete([2, 3]))],
    ids=["image", "dict", "discrete"],
)
def test_a_fitted_run_learns_from_logged_data(zoo, unlisted, capsys, name, space, actions):
    unlisted(space, actions)
    sizes = f"dataset:{save_logs()} batch_size:4 buffer_size:20 learning_starts:1 gradient_steps:1 policy_delay:1"
    zoo(train, f"--algo {name} --env Unlisted-v0 -n 3 --eval-freq 3 --eval-episodes 1 --hyperparams {sizes}")
    assert ZOO_ALGOS[name].load(f"logs/{name}/Unlisted-v0_1/Unlisted-v0.zip")._n_updates >= 2
    zoo(enjoy, f"--algo {name} --env Unlisted-v0 -f logs --no-render -n 8")
    assert "Mean reward" in capsys.readouterr().out


@pytest.mark.parametrize("flags", ["--hyperparams gamma:2", "--hyperparams policy:CnnPolicy", "--env-kwargs gravity:1"])
def test_a_refused_run_leaves_no_folder(zoo, tmp_path, flags):
    (tmp_path / "logs").mkdir()
    with pytest.raises((ValueError, TypeError), match=r"gamma|CnnPolicy|gravity"):
        zoo(train, f"--algo sql --env Pendulum-v1 {flags}")
    assert list(tmp_path.rglob("*")) == [tmp_path / "logs"]


@pytest.mark.parametrize(("name", "text"), [("0.monitor.csv", "#{}\nr,l,t\n1,2,3\n"), ("Task-v0/config.yml", "")])
def test_a_folder_that_another_run_uses_stays(tmp_path, name, text):
    path = tmp_path / "run" / name
    with pytest.raises(KeyError), removing_unused(tmp_path / "run"):
        path.parent.mkdir(parents=True)
        path.write_text(text)
        raise KeyError
    assert path.exists()


@pytest.mark.parametrize("name", ["sac_lstm", "sql_lstm"])
@pytest.mark.parametrize(
    ("space", "encoder"), [(box(2), "Mlp"), (IMAGE, "Cnn"), (MIXED, "MultiInput")], ids=["vector", "image", "dict"]
)
def test_a_fitted_policy_keeps_its_memory(unlisted, name, space, encoder):
    unlisted(space)
    assert set_up(name)[1]["policy"] == f"{encoder}LstmPolicy"
