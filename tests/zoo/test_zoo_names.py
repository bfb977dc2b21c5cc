"""Every registered name trains, replays and tunes through the Zoo's own functions."""

import argparse
from pathlib import Path

import gymnasium as gym
import optuna
import pytest
import stable_baselines3 as sb3
import yaml
from rl_zoo3 import ALGOS
from rl_zoo3.enjoy import enjoy
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.train import train
from stable_baselines3.common.envs import BitFlippingEnv

from sb3_maxent import SAC, SQL, NonFiniteError
from sb3_maxent.zoo import ZOO_ALGOS
from sb3_maxent.zoo.algos import NEED_DATASET, hyperparams_file
from sb3_maxent.zoo.cleaning import clean_hyperparams
from sb3_maxent.zoo.entries import read_entry
from tests.saving.runs import OWN_TASKS, logs_file

# The names whose actor needs Box actions.
BOX_ONLY = {"sac_gmm", "sac_lsp", "sac_hierarchy"}
GOAL_TASKS = {"vds": "MaxEnt/MazeA-v0"}
OPTIONAL = ("Fetch", "Hand", "PointMaze", "AntMaze", "popgym-")  # registered only by a further package
SPECIAL_TASKS = GOAL_TASKS | OWN_TASKS
TASKS = [(name, SPECIAL_TASKS.get(name, "Pendulum-v1")) for name in ZOO_ALGOS]
TASKS += [(name, "CartPole-v1") for name in ZOO_ALGOS if name not in {*BOX_ONLY, *SPECIAL_TASKS}]
ENTRIES = [(name, entry) for name in ZOO_ALGOS for entry in yaml.safe_load(hyperparams_file(name).read_text(encoding="utf-8"))]
TINY = "-n 12 --eval-episodes 1 --hyperparams learning_starts:8 buffer_size:100 train_freq:4 gradient_steps:1 policy_delay:1"
SHORT_EPISODES = dict(max_episode_steps=3)
SMALL = {
    "cem": dict(n_envs=2, population_size=20),
    "ppo_kl": dict(n_envs=2, n_steps=4, n_epochs=1),
    "off-policy": dict(n_envs=1, learning_starts=4, buffer_size=100, train_freq=6, gradient_steps=1, policy_delay=1),
}
STUDY = "--storage study.log --study-name study"

HER_CONFIG = """
default:
  n_timesteps: 24
  policy: MultiInputPolicy
  learning_starts: 20
  buffer_size: 100
  policy_kwargs: "dict(n_critics=3, activation_fn=nn.Tanh)"
  replay_buffer_class: HerReplayBuffer
  replay_buffer_kwargs: "dict(copy_info_dict=True)"
"""


@pytest.fixture
def trained(monkeypatch):
    """The models that have learned, in order."""
    models = []
    learn = SQL.learn
    monkeypatch.setattr(SQL, "learn", lambda model, *args, **kwargs: models.append(learn(model, *args, **kwargs)))
    return models


def load_study():
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("study.log"))
    return optuna.load_study(storage=storage, study_name="study")


def manager_for(name, env_id, **kwargs):
    return ExperimentManager(argparse.Namespace(), name, env_id, "logs", verbose=0, eval_freq=-1, **kwargs)


def required(name, env_id):
    """The hyperparameters that no file can hold."""
    if name in NEED_DATASET:
        return dict(dataset=logs_file(env_id))
    if name != "sac_hierarchy":
        return {}
    SAC("LatentSpacePolicy", env_id, buffer_size=10, policy_kwargs=dict(net_arch=[4])).save("lower.zip")
    return dict(lower_level="lower.zip")


def small(name, env_id):
    sizes = SMALL.get(name, SMALL["off-policy"]) | (dict(offline_updates=2) if name == "cql" else {})
    return sizes | required(name, env_id)


def test_the_zoos_own_names_keep_their_meaning():
    assert ALGOS["sac"] is sb3.SAC
    assert "rl_zoo3" in Path(manager_for("sac", "Pendulum-v1").config).parts


@pytest.mark.parametrize(("name", "env_id"), TASKS)
def test_trains_and_replays(zoo, capsys, name, env_id):
    overrides = small(name, env_id) | ({} if name == "cem" else dict(batch_size=8))
    flags = "-n 12 --eval-episodes 1 --env-kwargs max_episode_steps:3 --hyperparams"
    zoo(train, f"--algo {name} --env {env_id} {flags} {' '.join(f'{key}:{value}' for key, value in overrides.items())}")
    (model,) = Path("logs", name).glob("*_1/*.zip")
    assert ZOO_ALGOS[name].load(model)._n_updates > 0
    zoo(enjoy, f"--algo {name} --env {env_id} -f logs --no-render -n 6 --stochastic")
    assert "Mean reward" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "env_id"), TASKS)
def test_the_search_space_is_valid_and_round_trips(tmp_path, monkeypatch, name, env_id):
    monkeypatch.chdir(tmp_path)
    sizes = dict(hyperparams=small(name, env_id), env_kwargs=SHORT_EPISODES, n_timesteps=6, n_eval_episodes=1)
    manager = manager_for(name, env_id, optimize_hyperparameters=True, **sizes)
    manager.setup_experiment()
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    study.optimize(manager.objective, n_trials=1)
    (trial,) = study.trials
    assert trial.state == optuna.trial.TrialState.COMPLETE

    # Between them, the lowest and the highest choices have the most chances to be refused.
    for end in (0, -1):
        params = {key: getattr(d, "choices", None) or (d.low, d.high) for key, d in trial.distributions.items()}
        params = {key: choices[end] for key, choices in params.items()}
        corner = optuna.trial.FixedTrial(params)
        assert manager.objective(corner) < float("inf")

    # Outside a search, the Zoo's sampler and converter for the name still agree.
    alone = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0)).ask()
    sampled = HYPERPARAMS_SAMPLER[name](alone, manager.n_actions, 1, {"using_her_replay_buffer": name in GOAL_TASKS})
    assert HYPERPARAMS_CONVERTER[name](alone.params) == sampled


@pytest.mark.filterwarnings("ignore:.*settotalmass")
@pytest.mark.parametrize(("name", "entry"), ENTRIES)
def test_every_entry_builds_its_model(tmp_path, monkeypatch, name, entry):
    monkeypatch.chdir(tmp_path)
    env_id = SPECIAL_TASKS.get(name, "Reacher-v5") if entry == "default" else entry
    try:
        if env_id.startswith("dm_control/"):
            # Shimmy may have registered it, but a renderer can only be chosen before MuJoCo is imported.
            raise gym.error.DependencyNotInstalled("it needs a renderer")
        gym.make(env_id).close()
    except (gym.error.DependencyNotInstalled, gym.error.NameNotFound) as error:
        if isinstance(error, gym.error.NameNotFound) and not env_id.startswith(OPTIONAL):
            raise
        clean_hyperparams(ZOO_ALGOS[name], read_entry(name, entry).values)
        pytest.skip(f"The keys are valid, but the model was not built: {error}")
    overrides = (dict(n_envs=1) if name in SMALL else dict(buffer_size=1000)) | (
        dict(n_envs=2) if name == "sac_parallel" else {}
    )
    overrides |= required(name, env_id)
    model, _ = manager_for(name, env_id, hyperparams=overrides).setup_experiment()
    assert type(model) is ZOO_ALGOS[name]


def test_trial_zero_is_rebuilt_with_her_and_the_files_other_arguments(zoo, trained, monkeypatch):
    spec = gym.envs.registration.EnvSpec("BitFlipping-v0", lambda: BitFlippingEnv(n_bits=4, continuous=True))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    Path("her.yml").write_text(HER_CONFIG)
    command = f"--algo sql --env BitFlipping-v0 -conf her.yml --eval-episodes 1 --seed 0 {STUDY}"
    zoo(train, f"{command} -optimize --n-trials 1 --no-optim-plots")
    zoo(train, f"{command} --trial-id 0")
    zoo(train, f"{command} --trial-id 0 --hyperparams Tau:0.5 policy_kwargs:dict(n_critics=1)")
    zoo(enjoy, "--algo sql --env BitFlipping-v0 -f logs --no-render -n 5")

    params = load_study().trials[0].params
    searched, rebuilt, overridden = trained
    for model in (searched, rebuilt):
        assert (model.gamma, model.tau) == (1 - params["one_minus_gamma"], params["tau"])
        assert model.lr_schedule(1) == params["learning_rate"]
        assert "x".join(map(str, model.policy_kwargs["net_arch"])) == params["policy_kwargs.net_arch"]
        assert (model.policy_kwargs["n_critics"], model.policy_kwargs["activation_fn"].__name__) == (3, "Tanh")
        assert model.replay_buffer.n_sampled_goal == params["replay_buffer_kwargs.n_sampled_goal"]
        assert model.replay_buffer.copy_info_dict
    assert (overridden.tau, overridden.policy_kwargs["n_critics"]) == (0.5, 1)
    assert overridden.policy_kwargs["net_arch"] == searched.policy_kwargs["net_arch"]

    with pytest.raises(ValueError, match="no trial 1"):
        zoo(train, f"{command} --trial-id 1")
    with pytest.raises(ValueError, match="--storage"):
        zoo(train, "--algo sql --trial-id 0")


def test_a_study_outlives_a_diverging_trial(zoo, monkeypatch):
    errors = [NonFiniteError("critic_loss", 12)]

    def train_or_diverge(*args, **kwargs):
        if errors:
            raise errors.pop()

    monkeypatch.setattr(SQL, "train", train_or_diverge)
    zoo(train, f"--algo sql -optimize --n-trials 2 --no-optim-plots {STUDY} {TINY}")
    assert [trial.state.name for trial in load_study().trials] == ["PRUNED", "COMPLETE"]
