"""``resolve`` says what it changed and why, and a model that trains on sees what it has learned to see."""

import pickle
import shutil
from copy import deepcopy
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium import spaces
from rl_zoo3.enjoy import enjoy
from rl_zoo3.train import train

from sb3_maxent import from_preset
from sb3_maxent.networks.fourier import FourierExtractor
from sb3_maxent.saving.run_folder import read_settings
from sb3_maxent.zoo import ZOO_ALGOS
from sb3_maxent.zoo.cleaning import clean_hyperparams, evaluate
from sb3_maxent.zoo.entries import Entry, read_entry
from sb3_maxent.zoo.resolving import Overrides, Spaces, TrainedModel, resolve
from tests.tasks import box

BASIC = dict(policy="MlpPolicy", n_timesteps=10)
DICT_AND_DISCRETE = Spaces(spaces.Dict(x=box(2), gear=spaces.Discrete(2)), spaces.Discrete(3))


def flat(hyperparams):
    group = evaluate("policy_kwargs", hyperparams.get("policy_kwargs")) or {}
    return {**hyperparams, "policy_kwargs": None} | {f"policy_kwargs.{key}": value for key, value in group.items()}


@pytest.mark.parametrize("name", ["sql", "sac_maxent", "xqc"])
@pytest.mark.parametrize("task", [None, "CartPole-v1", "Hopper-v5"])
@pytest.mark.parametrize(
    "overrides",
    [
        Overrides(dict(ent_coef=0.2, gradient_steps=3)),
        Overrides(dict(train_freq=[1, "episode"], batch_size=1)),
        Overrides(n_envs=3, wrappers=("normalize",)),
        Overrides(model=TrainedModel(dict(offline_updates=5), dict(clip_obs=3.0), "data.npz")),
    ],
    ids=["settings", "episodes", "envs", "model"],
)
def test_the_changes_are_the_whole_difference_and_the_arguments_are_left_alone(name, task, overrides, capsys):
    entry = read_entry(name, task)
    before = deepcopy((entry, overrides))
    hyperparams, changes = resolve(entry, overrides, DICT_AND_DISCRETE)
    assert (entry, overrides) == before and not capsys.readouterr().out
    asked = clean_hyperparams(ZOO_ALGOS[name], entry.values, overrides.values)
    rebuilt = flat(asked | {key: value for key, value, _ in changes if "." not in key})
    rebuilt |= {key: value for key, value, _ in changes if "." in key}
    assert {key: value for key, value in flat(hyperparams).items() if value is not None} == {
        key: value for key, value in rebuilt.items() if value is not None
    }
    assert not {change.key for change in changes} & overrides.values.keys()


def test_train_prints_each_change_once_with_its_reason(zoo, capsys):
    zoo(train, "--algo sql --env MaxEnt/Gripper-v0 -n 1 --eval-freq -1 --hyperparams buffer_size:10")
    notes = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Note:")]
    assert notes == ["Note: policy becomes MultiInputPolicy, because that fits the observations."]


@pytest.mark.parametrize(
    ("is_bundled", "group", "expected"),
    [
        (True, "dict(net_arch=[4])", True),
        (True, dict(normalize_observations=False), False),
        (False, dict(net_arch=[4]), None),
        (True, dict(features_extractor_class=FourierExtractor), False),
        (True, dict(features_extractor_class=FourierExtractor, normalize_observations=True), True),
    ],
)
def test_other_networks_keep_our_entrys_normalization(is_bundled, group, expected):
    entry = Entry("droq", "default", BASIC | dict(policy_kwargs="dict(normalize_observations=True)"), is_bundled)
    hyperparams, _ = resolve(entry, Overrides(dict(policy_kwargs=group)))
    assert flat(hyperparams).get("policy_kwargs.normalize_observations") is expected


@pytest.mark.parametrize("name", ["cem", "ppo_kl"])
def test_a_baseline_takes_an_env_that_exists_and_names_its_vec_normalize(name):
    with pytest.warns(UserWarning, match="trains under VecNormalize"):
        assert from_preset(name, gym.make("Pendulum-v1")).n_envs == 1


def test_a_preset_gets_the_zoos_noise_and_schedules():
    model = from_preset(
        "sac_maxent", "Pendulum-v1", noise_type="Normal", noise_std=0.5, learning_rate="lin_0.5", buffer_size=9
    )
    assert (model.action_noise._sigma, model.lr_schedule(0.5)) == ([0.5], 0.25)


SMALL = {"droq": "buffer_size:20 learning_starts:99", "ppo_kl": "n_envs:1 n_steps:8 batch_size:8"}
NORMALIZE = "normalize:dict(norm_reward=False,clip_obs=3.0)"


def command(name):
    return f"--algo {name} --env Pendulum-v1 -n 8 --eval-freq -1 --hyperparams {SMALL[name]}"


@pytest.mark.filterwarnings("ignore:This model has trained")
@pytest.mark.parametrize(("name", "is_moved"), [("droq", False), ("droq", True), ("ppo_kl", False)])
def test_a_continued_model_keeps_its_vec_normalize(zoo, capsys, name, is_moved):
    zoo(train, f"{command(name)} {NORMALIZE}")
    model = f"logs/{name}/Pendulum-v1_1/Pendulum-v1.zip"
    Path("plain.yml").write_text("default: {policy: MlpPolicy}")
    zoo(train, f"{command(name)} -conf plain.yml -i {shutil.move(model, 'moved.zip') if is_moved else model}")
    first, second = (pickle.loads(path.read_bytes()) for path in sorted(Path("logs").rglob("vecnormalize.pkl")))
    assert (second.clip_obs, second.norm_reward) == (3, False)
    assert second.obs_rms.count == pytest.approx(2 * first.obs_rms.count, abs=0.01)
    zoo(enjoy, f"--algo {name} --env Pendulum-v1 -f logs --no-render -n 2")
    assert "Loading running average" in capsys.readouterr().out


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize(
    ("trained", "asked"), [(NORMALIZE, "False"), (NORMALIZE, "dict(norm_obs=False)"), ("normalize:False", "True")]
)
def test_a_continued_model_is_not_given_other_observations(zoo, name, trained, asked):
    zoo(train, f"{command(name)} {trained}")
    Path("own.yml").write_text(f"default: {{policy: MlpPolicy, normalize: '{asked}'}}")
    for flags in (f"normalize:{asked}", "-conf own.yml"):
        with pytest.raises(ValueError, match=r"normalize is .*, which -i cannot change"):
            zoo(train, f"{command(name)} {flags} -i logs/{name}/Pendulum-v1_1/Pendulum-v1.zip")


def test_other_settings_of_normalize_give_way_to_the_models_with_a_note():
    overrides = Overrides(dict(normalize=True), model=TrainedModel({}, dict(clip_obs=3.0)))
    hyperparams, changes = resolve(Entry("droq", "default", BASIC), overrides)
    assert hyperparams["normalize"] == dict(clip_obs=3.0) and [change.key for change in changes] == ["normalize"]


def test_a_baseline_that_learned_from_raw_observations_keeps_them(zoo):
    zoo(train, f"{command('ppo_kl')} normalize:False")
    zoo(train, f"{command('ppo_kl')} -i logs/ppo_kl/Pendulum-v1_1/Pendulum-v1.zip")
    assert "normalize" not in read_settings(Path("logs/ppo_kl/Pendulum-v1_2"), "config.yml")


def test_another_models_statistics_are_refused(zoo):
    zoo(train, f"{command('droq')} {NORMALIZE}")
    ZOO_ALGOS["droq"]("MlpPolicy", "Pendulum-v1", buffer_size=9).learn(2).save(raw := "logs/droq/Pendulum-v1_1/raw.zip")
    with pytest.raises(ValueError, match="trained without VecNormalize"):
        zoo(train, f"{command('droq')} -i {raw}")
