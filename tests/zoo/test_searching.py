"""What ``-optimize`` draws and pins, and what ``--trial-id`` makes of a trial. The models are built, but do not learn."""

import math
from pathlib import Path

import optuna
import pytest
import stable_baselines3 as sb3
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from rl_zoo3.train import train
from torch import nn

from sb3_maxent import SAC
from sb3_maxent.saving.run_folder import read_settings
from sb3_maxent.zoo.search_spaces import to_hyperparams
from tests.zoo.studies import RELEASED_SAC, STUDY, add_trials, open_study

CONFIG = """
default:
  n_timesteps: 10
  policy: MlpPolicy
  buffer_size: 100
  policy_kwargs: "dict(net_arch=[4], n_critics=3)"
"""
TRAIN = f"--algo sac_maxent --env Pendulum-v1 -conf small.yml --seed 0 --eval-freq -1 {STUDY}"
SEARCH = f"{TRAIN} -optimize --n-trials 1 --no-optim-plots"
NEW = {"n_steps", "updates_per_step", "target_entropy"}


@pytest.fixture(autouse=True)
def models(zoo, monkeypatch):
    """The models that were about to learn, in order."""
    Path("small.yml").write_text(CONFIG)
    seen = []
    for algorithm in (SAC, sb3.SAC):
        monkeypatch.setattr(algorithm, "learn", lambda model, *args, **kwargs: seen.append(model))
        monkeypatch.setattr(algorithm, "save", lambda *args: None)
    monkeypatch.setattr("gc.collect", lambda: 0)  # after each trial, it would take most of a test's time
    return seen


def last_trial():
    return open_study().trials[-1]


def add_to_entry(lines):
    Path("small.yml").write_text(CONFIG + "".join(f"  {line}\n" for line in lines))


def test_the_new_parameters_reach_the_model_and_come_back_with_the_trial(zoo, models):
    add_to_entry(["gradient_steps: 20", "n_steps: 7"])
    zoo(train, SEARCH)
    zoo(train, f"{TRAIN} --trial-id 0")
    trial = last_trial()
    assert trial.distributions["updates_per_step"] == FloatDistribution(5, 40, log=True)
    assert trial.distributions["target_entropy"] == FloatDistribution(-2, -0.1)
    expected = trial.params["n_steps"], round(trial.params["updates_per_step"]), trial.params["target_entropy"]
    assert [(model.n_steps, model.gradient_steps, model.target_entropy) for model in models] == [expected] * 2


def test_the_ranges_follow_the_actions_and_the_number_of_envs(zoo):
    add_to_entry(["gradient_steps: -1", "train_freq: 8", "n_envs: 2"])
    zoo(train, f"{SEARCH} --env Acrobot-v1")
    distributions = last_trial().distributions
    assert distributions["target_entropy"] == FloatDistribution(0.05 * math.log(3), 0.8 * math.log(3))
    assert distributions["updates_per_step"] == FloatDistribution(0.5, 4, log=True)


@pytest.mark.parametrize(("ratio", "expected"), [(0.26, (4, 1)), (0.9, (1, 1)), (2.6, (1, 3))])
def test_the_update_ratio_is_rounded_to_whole_steps_or_updates(ratio, expected):
    assert to_hyperparams({"updates_per_step": ratio}) == dict(zip(("train_freq", "gradient_steps"), expected, strict=True))


@pytest.mark.parametrize(
    ("line", "left_out"),
    [
        ("ent_coef: 0.1", "target_entropy"),
        ("train_freq: [1, episode]", "updates_per_step"),
        ("replay_buffer_kwargs: {n_steps: 4}", "n_steps"),
    ],
)
def test_a_parameter_is_not_drawn_where_it_does_not_apply(zoo, line, left_out):
    add_to_entry([line])
    zoo(train, SEARCH)
    assert NEW - last_trial().params.keys() == {left_out}


@pytest.mark.parametrize(
    ("net_arch", "n_critics"),
    [
        ("'policy_kwargs:dict(net_arch=[5], activation_fn=nn.Tanh)'", 2),
        ("policy_kwargs.net_arch:[5] policy_kwargs.activation_fn:nn.Tanh", 3),
    ],
)
def test_pinned_values_stay_in_the_search_and_in_the_trial(zoo, models, net_arch, n_critics):
    zoo(train, f"{SEARCH} --hyperparams Learning-Rate:0.5 gamma:0.25 train_freq:7 reward_scale:3 n_timesteps:5 {net_arch}")
    assert last_trial().params.keys() == {"tau", "batch_size", "n_steps", "target_entropy"}
    zoo(train, f"{TRAIN} --trial-id 0")
    zoo(train, f"{TRAIN} --trial-id 0 --hyperparams gamma:0.75 policy_kwargs:dict(layer_norm=True)")
    assert [model.gamma for model in models] == [0.25, 0.25, 0.75]
    for model in models:
        assert (model.lr_schedule(1), model.train_freq.frequency, model.gradient_steps, model.reward_scale) == (0.5, 7, 1, 3)
        assert (model.policy_kwargs["net_arch"], model.policy_kwargs["activation_fn"]) == ([5], nn.Tanh)
        assert model.policy_kwargs.get("n_critics", 2) == n_critics
    assert read_settings(Path("logs/sac_maxent/Pendulum-v1_2"), "config.yml")["n_timesteps"] == 10


def test_a_pin_of_the_search_keeps_the_default_entry_from_being_fitted(zoo):
    command = f"--algo sac_maxent --env FrozenLake-v1 -n 10 --seed 0 --eval-freq -1 {STUDY}"
    pins = "buffer_size:100 normalize:dict(norm_obs=False,clip_reward=3.0)"
    zoo(train, f"{command} -optimize --n-trials 1 --no-optim-plots --hyperparams {pins}")
    zoo(train, f"{command} --trial-id 0")
    saved = read_settings(Path("logs/sac_maxent/FrozenLake-v1_2"), "config.yml")
    assert saved["normalize"] == dict(norm_obs=False, clip_reward=3.0)


def test_a_pinned_object_must_be_given_again(zoo, models):
    noise = "--hyperparams 'action_noise:sb3.common.noise.NormalActionNoise([0.0], [0.1])'"
    zoo(train, f"{SEARCH} {noise}")
    with pytest.raises(ValueError, match="Python object in action_noise"):
        zoo(train, f"{TRAIN} --trial-id 0")
    zoo(train, f"{TRAIN} --trial-id 0 {noise}")
    assert models[-1].action_noise._sigma == [0.1]


def test_a_space_of_ones_own_replaces_the_built_in_one(zoo, models):
    Path("space.yml").write_text(
        "Reward-Scale: {low: 2, high: 1e2, log: true}\n"
        "batch_size: {low: 8, high: 32, step: 8}\n"
        "learning_rate: [lin_0.5]\n"
        "tau: [0.1, 0.2]\n"
        "policy_kwargs.net_arch: [[3, 5]]\n"
        "policy_kwargs.activation_fn: [nn.Tanh]\n"
    )
    zoo(train, f"{SEARCH} --search-space space.yml --hyperparams tau:0.75")
    Path("space.yml").unlink()
    zoo(train, f"{TRAIN} --trial-id 0")
    trial = last_trial()
    assert len(trial.params) == 5 and len(models) == 2
    assert trial.distributions["reward_scale"] == FloatDistribution(2, 100, log=True)
    assert trial.distributions["batch_size"] == IntDistribution(8, 32, step=8)
    for model in models:
        assert (model.reward_scale, model.batch_size) == (trial.params["reward_scale"], trial.params["batch_size"])
        assert (model.tau, model.gamma, model.lr_schedule(0.5)) == (0.75, 0.99, 0.25)
        assert model.policy_kwargs.items() >= dict(net_arch=[3, 5], activation_fn=nn.Tanh, n_critics=3).items()


@pytest.mark.parametrize(
    ("space", "flags", "message"),
    [
        ("", "", "has no parameters"),
        ("tau: [0.1]", "--search-space nowhere.yml", "There is no file nowhere.yml"),
        ("tau: [0.1]", "--algo sac", "only with the algorithms of sb3_maxent"),
        ("tau: [0.1]", "--hyperparams tau:0.2", "nothing to search"),
        ("taus: [0.1]", "", "space.yml, taus: .*Did you mean 'tau'"),
        ("policy_kwargs.n_critic: [1]", "", "Did you mean 'n_critics'"),
        ("policy_kwargs: [a]", "", "a line of its own"),
        ("n_envs: [1, 2]", "", "sweep --grid"),
        ("tau: 0.1", "", "Pin a single value"),
        ("tau: []", "", "list of choices"),
        ("tau: [0.1, high]", "", "Write a number"),
        ("train_freq: [[1, episode]]", "", "A choice must be"),
        ("tau: {low: 0.2, high: 0.1}", "", r"tau: .*high=0\.1"),
        ("tau: {low: 0, high: 0.1, log: true}", "", "tau: .*log"),
        ("tau: {low: 0, high: 0.1, logs: true}", "", "Did you mean 'log'"),
        ("batch_size: {low: 8, high: 16, step: 0.5}", "", "step is a count"),
        ("updates_per_step: [0, 1]", "", "updates_per_step must be a number"),
        ("gamma: [0.9]\none_minus_gamma: [0.1]", "", "same hyperparameter as gamma"),
        ("target_entropy: [-1]", "--hyperparams ent_coef:0.1", "no effect with a fixed ent_coef"),
    ],
)
def test_a_bad_space_is_refused_before_the_study_exists(zoo, space, flags, message):
    Path("space.yml").write_text(space)
    with pytest.raises(ValueError, match=message):
        zoo(train, f"{SEARCH} --search-space space.yml {flags}")
    assert not Path("study.log").exists() and not Path("logs").exists()


def test_changed_choices_are_refused_by_name(zoo):
    add_trials({"tau": CategoricalDistribution([0.1, 0.2])}, [(dict(tau=0.1), 0.0)])
    Path("space.yml").write_text("tau: [0.1, 0.3]")
    with pytest.raises(ValueError, match=r"tau cannot be drawn.*new --study-name"):
        zoo(train, f"{SEARCH} --search-space space.yml")


def test_a_study_of_the_release_is_loaded_and_continued(zoo, models):
    params = dict(learning_rate=1e-3, one_minus_gamma=0.02, tau=0.01, batch_size=64) | {"policy_kwargs.net_arch": "64x64"}
    add_trials(RELEASED_SAC, [(params, -1.0)])
    zoo(train, f"{TRAIN} --trial-id 0")
    (model,) = models
    assert (model.gamma, model.tau, model.n_steps, model.policy_kwargs["net_arch"]) == (0.98, 0.01, 1, [64, 64])
    with pytest.warns(UserWarning, match="began without n_steps, updates_per_step, target_entropy"):
        zoo(train, f"{SEARCH} --n-startup-trials 1")
    assert (last_trial().state.name, last_trial().distributions) == ("COMPLETE", RELEASED_SAC)


def test_the_best_trial_is_the_highest_complete_one(zoo, models):
    taus = {"tau": FloatDistribution(0, 1)}
    add_trials(taus, [(dict(tau=0.1), 1.0), (dict(tau=0.2), 3.0), (dict(tau=0.3), math.inf), (dict(tau=0.4), 2.0)])
    add_trials(taus, [(dict(tau=0.5), 9.0)], optuna.trial.TrialState.PRUNED)
    zoo(train, f"{TRAIN} --trial-id best")
    assert models[0].tau == 0.2
    assert read_settings(Path("logs/sac_maxent/Pendulum-v1_1"), "args.yml")["trial_id"] == 1


@pytest.mark.parametrize(("trial", "values", "tau"), [("best", (2, 1), 0.1), ("best", (1, 2), 0.2), ("0", (1, 2), 0.1)])
def test_trial_zero_and_best_work_for_the_zoos_own_names(zoo, models, trial, values, tau):
    shared = dict(one_minus_gamma=0.5, net_arch="small")
    distributions = {"tau": FloatDistribution(0, 1)} | {key: CategoricalDistribution([shared[key]]) for key in shared}
    add_trials(distributions, [(shared | dict(tau=0.1), values[0]), (shared | dict(tau=0.2), values[1])])
    zoo(train, f"{TRAIN} --algo sac --trial-id {trial} --hyperparams gamma:0.25")
    assert (models[0].tau, models[0].gamma) == (tau, 0.25)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--trial-id best", "no complete trial"),
        ("--trial-id best --study-name other", "no study named 'other'. Its studies are: study"),
        ("--trial-id 0 --storage other.log", "There is no file other.log"),
        ("--trial-id 0 --storage sqlite:///other.db", "There is no file other.db"),
        ("--trial-id 0 --storage other.db", "neither a journal file"),
        ("--search-space small.yml", "no effect without -optimize"),
        ("--hyperparams tau.x:1", "A dot names one key of policy_kwargs"),
    ],
)
def test_a_mistake_names_its_cause(zoo, flags, message):
    open_study()
    with pytest.raises(ValueError, match=message):
        zoo(train, f"{TRAIN} {flags}")
    assert not list(Path().glob("other*"))


def test_a_trial_id_is_a_number_or_best(zoo, capsys):
    with pytest.raises(SystemExit):
        zoo(train, f"{TRAIN} --trial-id worst")
    assert "'worst' is neither a trial's number nor best" in capsys.readouterr().err
