"""A setting takes effect, is refused or is named, and no file is read or replaced that the user did not ask for."""

from pathlib import Path

import pytest
from rl_zoo3.enjoy import enjoy
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.train import train
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import SAC, from_preset
from sb3_maxent.cli import main
from sb3_maxent.saving.run_folder import read_settings
from tests.zoo.studies import STUDY

TASK = "--algo sac_maxent --env Pendulum-v1"
TRAIN = f"{TASK} -n 2 --hyperparams buffer_size:10"
SEARCH = f"{TRAIN} -optimize --n-trials 1 --no-optim-plots"
RUN = Path("logs/sac_maxent/Pendulum-v1_1")


@pytest.fixture(autouse=True)
def models(zoo, monkeypatch):
    """The models that were about to learn, in order."""
    seen = []
    monkeypatch.setattr(SAC, "learn", lambda model, *args, **kwargs: seen.append(model))
    monkeypatch.setattr("gc.collect", lambda: 0)
    return seen


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (STUDY, "Add --trial-id best"),
        ("--n-trials 5 --pruner none", "--n-trials and --pruner would have no effect without -optimize"),
        ("-optimize --save-freq 5", "--save-freq cannot go with -optimize"),
        ("-optimize -i model.zip", "--trained-agent cannot go with -optimize"),
        ("-optimize --study-name study", "--study-name needs --storage"),
        ("-n 0", "whole n_timesteps"),
        ("n_timesteps:3", "n_timesteps is given twice"),
        ("env_kwargs:dict(g=1) --env-kwargs g:2", "env_kwargs is given twice"),
        ("--env-kwargs g:1 --env-kwargs g:2", "gives g twice"),
        ("--eval-env-kwargs max_episode_steps:1,000", "two readings"),
        ("noise_type:normal noise_std:0.1 action_noise:1", "would replace action_noise"),
    ],
)
def test_a_setting_that_would_be_lost_is_refused(zoo, flags, message):
    Path("model.zip").touch()
    with pytest.raises(ValueError, match=message):
        zoo(train, f"{TRAIN} {flags}")
    assert not Path("logs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{TRAIN} ent_coef:0.1 --env MountainCar-v0", "reward_scale=1.0"),
        (f"{TRAIN} --wandb-group mine", "does not use --wandb-group."),
        (f"{SEARCH} --eval-freq 5", "does not use --eval-freq."),
        (f"{TRAIN} -conf my.yml --env-kwargs max_episode_steps:5", "does not get g."),
    ],
)
def test_a_setting_that_gives_way_is_named(zoo, capsys, arguments, message):
    Path("my.yml").write_text("default: {policy: MlpPolicy, env_kwargs: {g: 2}}")
    zoo(train, arguments)
    assert message in capsys.readouterr().out


def test_flags_keep_their_meaning(zoo):
    zoo(train, f"{TRAIN} --env-kwargs g:2 --env-kwargs max_episode_steps:5 --truncate-last-trajectory False")
    args = read_settings(RUN, "args.yml")
    assert (args["env_kwargs"], args["truncate_last_trajectory"]) == (dict(g=2, max_episode_steps=5), False)


def test_a_trained_model_cannot_be_given_other_networks(zoo, capsys):
    zoo(train, f"{TRAIN} policy_kwargs.net_arch:[4]")
    again = f"-i {RUN}/Pendulum-v1.zip {TRAIN}"
    zoo(train, f"{again} policy_kwargs.net_arch:[4]")
    for change in ("policy_kwargs.net_arch:[5]", "policy_kwargs:dict(n_critics=3)", "policy:GMMPolicy"):
        with pytest.raises(ValueError, match="which -i cannot change"):
            zoo(train, f"{again} {change}")
    Path("my.yml").write_text("default: {policy: MlpPolicy, policy_kwargs: {net_arch: [5]}}")
    zoo(train, f"{again} -conf my.yml")
    assert "keeps its own policy_kwargs.net_arch" in capsys.readouterr().out


def test_statistics_in_the_working_directory_are_not_picked_up(zoo, models):
    Path("Pendulum-v1").mkdir()
    VecNormalize(make_vec_env("Pendulum-v1")).save("Pendulum-v1/vecnormalize.pkl")
    zoo(train, TRAIN)
    zoo(train, SEARCH)
    models.append(from_preset("sac_maxent", "Pendulum-v1", buffer_size=10))
    assert [model.get_vec_normalize_env() for model in models] == [None] * 3


@pytest.mark.parametrize("url", ["postgresql://ann:hunter2@127.0.0.1/db", "mysql://ann@127.0.0.1/db?password=hunter2"])
def test_a_password_is_neither_saved_nor_printed(zoo, capsys, url):
    with pytest.raises(SystemExit):
        zoo(train, f"{SEARCH} --storage {url}")
    with pytest.raises(SystemExit, match="PGPASSWORD") as stop:
        main(f"sweep --algos sac --envs Pendulum-v1 --best-trials 1 --storage {url} --study-name study".split())
    printed = "".join(capsys.readouterr())
    assert "PGPASSWORD" in printed and "hunter2" not in printed + stop.value.code
    assert not any(path.is_file() for path in Path().rglob("*"))


def test_a_search_keeps_the_trials_of_another(zoo):
    (model := Path("trials/trial_0/best_model.zip")).parent.mkdir(parents=True)
    model.touch()
    with pytest.raises(ValueError, match=r"best_model\.zip is from another study"):
        zoo(train, f"{SEARCH} --optimization-log-path trials")


@pytest.mark.parametrize("flags", ["", "-optimize"])
def test_a_refused_run_leaves_the_folder_of_one_that_started_with_it(zoo, monkeypatch, flags):
    create_log_folder = ExperimentManager.create_log_folder

    def with_a_faster_run(manager):
        create_log_folder(manager)
        (RUN / "0.monitor.csv").write_text("its header")

    monkeypatch.setattr(ExperimentManager, "create_log_folder", with_a_faster_run)
    with pytest.raises(TypeError, match="gravity"):
        zoo(train, f"{TRAIN} --env-kwargs gravity:1 {flags}")
    assert (RUN / "0.monitor.csv").read_text() == "its header" and list(RUN.parent.iterdir()) == [RUN]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--load-best --load-last-checkpoint", "not allowed with argument --load-best"),
        ("--deterministic --stochastic", "not allowed with argument --deterministic"),
        ("--norm-reward", "would have no effect"),
        ("--reward-log .", "0.monitor.csv exists"),
    ],
)
def test_enjoy_refuses_what_it_would_ignore_or_replace(zoo, capsys, flags, message):
    Path("0.monitor.csv").touch()
    with pytest.raises(SystemExit):
        zoo(enjoy, f"{TASK} -f logs {flags}")
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("pairs", "message"),
    [("g:1 --env-kwargs g:2", "g twice"), ("g:10.000", "two readings"), ("wind:false", "Write True, False")],
)
def test_our_commands_refuse_env_kwargs_with_two_readings(capsys, pairs, message):
    with pytest.raises(SystemExit):
        main(f"video model --env-kwargs {pairs}".split())
    assert message in capsys.readouterr().err


def test_a_preset_refuses_a_monitor_for_envs_that_exist():
    with pytest.raises(ValueError, match="monitor_kwargs cannot apply"):
        from_preset("sac_maxent", make_vec_env("Pendulum-v1"), monitor_kwargs=dict(info_keywords=("is_success",)))
