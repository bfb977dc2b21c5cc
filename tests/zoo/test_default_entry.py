"""The ``default`` entries serve any environment, and a run that is refused leaves nothing behind."""

import argparse
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import spaces
from rl_zoo3.enjoy import enjoy
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.train import train
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent.datasets import record, save_dataset
from sb3_maxent.sweeps import planning, training
from sb3_maxent.zoo import ZOO_ALGOS
from sb3_maxent.zoo.algos import NEED_DATASET, TUNED_NAMES
from sb3_maxent.zoo.run_folders import removing_unused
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


def set_up(name, config=None, task="Unlisted-v0", **overrides):
    """Return the model, and the hyperparameters in its run's folder."""
    hyperparams = SMALL.get(name, dict(buffer_size=10)) | overrides
    hyperparams |= dict(dataset=save_logs()) if name in NEED_DATASET else {}
    settings = dict(hyperparams=hyperparams, config=config, eval_freq=-1, verbose=0)
    manager = ExperimentManager(argparse.Namespace(), name, task, "logs", **settings)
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


def test_a_mask_in_the_observation_is_obeyed_and_not_normalized(unlisted):
    unlisted(spaces.Dict(x=box(2), action_mask=spaces.Box(0, 1, (3,), np.int8)), spaces.Discrete(3))
    model, _ = set_up("sac_parallel")
    assert model.action_masking and model.policy.standardizer.groups == [["x"]]


def test_the_wrapped_observations_count(unlisted):
    unlisted(MIXED)
    assert set_up("sql", env_wrapper="gymnasium.wrappers.FlattenObservation")[1]["policy"] == "MlpPolicy"


def test_stacked_colour_frames_get_the_cnn(unlisted):
    unlisted(spaces.Box(0, 255, (2, 36, 36, 3), np.uint8))
    assert set_up("sql")[1]["policy"] == "CnnPolicy"


def test_a_sweeps_entry_names_the_fitted_policy(zoo, unlisted):
    unlisted(IMAGE, spaces.Discrete(2))
    plan = planning.make_plan("sql", "Unlisted-v0", ["-n", "2", "--eval-freq", "-1", "--hyperparams", "buffer_size:4"])
    (folder := Path("logs/sql/Unlisted-v0_1")).mkdir(parents=True)
    (folder / "hyperparams.yml").write_text(plan.entry)
    training.train(plan.job(folder, seed=0))
    entry = yaml.safe_load((folder / "hyperparams.yml").read_text())["Unlisted-v0"]
    assert (entry["policy"], entry["recipe"]) == ("CnnPolicy", True)
    (folder / "hyperparams.yml").write_text(edited := f"# Mine\n{plan.entry}")
    shutil.rmtree(folder / "checkpoints")
    training.train(plan.job(folder, seed=0))
    assert (folder / "hyperparams.yml").read_text() == edited


def test_what_the_user_chose_stays(unlisted):
    unlisted(IMAGE)
    Path("own.yml").write_text("default: {policy: MlpPolicy, n_timesteps: 1}")
    assert set_up("sql", Policy="MlpPolicy")[1]["policy"] == set_up("sql", "own.yml")[1]["policy"] == "MlpPolicy"
    assert set_up("ppo_kl", normalize=True)[0].get_vec_normalize_env().norm_obs


@pytest.mark.parametrize("name", TUNED_NAMES)
@pytest.mark.parametrize(
    ("actions", "overrides", "n_critics"),
    [
        (box(1), {}, 2),
        (spaces.Discrete(3), {}, 1),
        (spaces.MultiBinary(2), {"policy_kwargs.net_arch": [8]}, 1),
        (spaces.Discrete(3), {"policy_kwargs.n_critics": 3}, 3),
        (spaces.Discrete(3), {"n_target_critics": 2}, 2),
    ],
)
def test_discrete_actions_get_one_critic_unless_the_user_chose(unlisted, name, actions, overrides, n_critics):
    unlisted(box(2), actions)
    model, _ = set_up(name, **overrides)
    assert len(model.critic.q_networks) == n_critics and model.policy.arguments["layer_norm"]


@pytest.mark.parametrize(
    ("overrides", "changed"),
    [
        ({"ent_coef": "AUTO_0.5"}, {}),
        ({"Ent-Coef": 0.2}, {"reward_scale": 1, "n_steps": 1}),
        ({"ent_coef": 0.2, "reward_scale": "auto_10"}, {"reward_scale": "auto_10", "n_steps": 1}),
        ({"policy_kwargs.n_atoms": None}, {"reward_scale": "auto_10"}),
        ({"policy_kwargs": "dict(n_atoms=None)"}, {"reward_scale": "auto_10"}),
        ({"callback": "rl_zoo3.callbacks.ParallelTrainCallback"}, {"reward_scale": 1, "n_steps": 1, "train_freq": 1}),
        (
            {"replay_buffer_class": "get_class_by_name('stable_baselines3.common.buffers.ReplayBuffer')"},
            {"n_steps": 1, "reward_scale": "auto_10"},
        ),
        ({"gradient_steps": 4}, {"train_freq": 1}),
    ],
)
def test_tuned_values_give_way_to_settings_that_they_clash_with(unlisted, overrides, changed):
    unlisted(box(2))
    model, _ = set_up("sac_maxent", **overrides)
    found = {"reward_scale": model.reward_scale, "n_steps": model.n_steps, "train_freq": model.train_freq.frequency}
    assert found == {"reward_scale": "auto", "n_steps": 2, "train_freq": 2} | changed


@pytest.mark.parametrize(("setting", "n_envs"), [("train_freq:4", 4), ("n_envs:2", 2), ("\"train_freq:[1,'episode']\"", 1)])
def test_a_continued_model_keeps_its_number_of_envs_unless_the_user_rules_that_out(zoo, setting, n_envs):
    ZOO_ALGOS["sql"]("MlpPolicy", make_vec_env("Hopper-v5", 4), buffer_size=20, gradient_steps=4, recipe=False).save("old")
    zoo(train, f"--algo sql --env Hopper-v5 -n 8 --eval-freq -1 -i old.zip --hyperparams {setting}")
    model = ZOO_ALGOS["sql"].load("logs/sql/Hopper-v5_1/Hopper-v5.zip")
    assert (model.n_envs, model.gradient_steps) == (n_envs, 4)


def test_other_names_keep_the_values_that_make_them(unlisted):
    unlisted(box(2), spaces.Discrete(3))
    model, _ = set_up("xqc", ent_coef=0.01)
    assert model.reward_scale == "auto" and len(model.critic.q_networks) == 2


@pytest.mark.parametrize("name", TUNED_NAMES)
def test_a_continued_model_keeps_its_own_settings(zoo, unlisted, name):
    unlisted(box(2), spaces.Discrete(3))
    ZOO_ALGOS[name]("MlpPolicy", "Unlisted-v0", buffer_size=10, policy_kwargs=dict(net_arch=[8]), recipe=False).save("old")
    zoo(train, f"--algo {name} --env Unlisted-v0 -n 2 --eval-freq -1 -i old.zip")
    model = ZOO_ALGOS[name].load(f"logs/{name}/Unlisted-v0_1/Unlisted-v0.zip")
    assert (model.reward_scale, model.ent_coef, model.n_steps, model.batch_size, model.recipe) == (1, "auto", 1, 256, False)
    assert len(model.critic.q_networks) == 2


@pytest.mark.parametrize(("task", "normalize"), [("Hopper-v5", False), ("MaxEnt/MultiGoal-v0", True)])
def test_a_continued_model_keeps_its_units_where_the_entry_has_others(zoo, task, normalize):
    command, name = f"--algo sac_maxent --env {task} -n 8 --eval-freq -1", task.replace("/", "-")
    zoo(train, f"{command} --hyperparams buffer_size:10 normalize:{normalize} reward_scale:3 ent_coef:0.5")
    zoo(train, f"{command} -i logs/sac_maxent/{name}_1/{name}.zip")
    model = ZOO_ALGOS["sac_maxent"].load(f"logs/sac_maxent/{name}_2/{name}.zip")
    assert (model.reward_scale, model.ent_coef) == (3, 0.5)
    assert Path(f"logs/sac_maxent/{name}_2/{name}/vecnormalize.pkl").exists() == normalize


def test_an_early_model_continues_with_the_statistics_of_its_own_step(zoo):
    command = "--algo sac_maxent --env Pendulum-v1 --eval-freq -1"
    zoo(train, f"{command} -n 300 --save-freq 100 --hyperparams buffer_size:10 normalize:True")
    zoo(train, f"{command} -n 8 -i logs/sac_maxent/Pendulum-v1_1/rl_model_100_steps.zip")
    model = ZOO_ALGOS["sac_maxent"].load("logs/sac_maxent/Pendulum-v1_2/Pendulum-v1.zip", make_vec_env("Pendulum-v1"))
    assert round(model.get_vec_normalize_env().obs_rms.count) == 101 + 9


def test_a_zip_outside_its_run_is_not_given_the_entrys_normalization(zoo):
    ZOO_ALGOS["sac_maxent"]("MlpPolicy", "Hopper-v5", buffer_size=10).learn(2).save("old")
    zoo(train, "--algo sac_maxent --env Hopper-v5 -n 8 --eval-freq -1 -i old.zip")
    assert not list(Path("logs").rglob("vecnormalize.pkl"))


@pytest.mark.parametrize("name", TUNED_NAMES)
def test_a_default_model_predicts_from_raw_observations(unlisted, name):
    unlisted(box(2))
    assert set_up(name)[0].get_vec_normalize_env() is None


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
    with pytest.raises(KeyError), removing_unused(tmp_path / "run", lambda: tmp_path / "run"):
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
