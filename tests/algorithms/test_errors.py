"""Bad input is named, and so is a run that goes bad."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import SAC, SQL, NonFiniteError, ValueSAC
from tests.tasks import SpacesEnv, box

TINY = {"buffer_size": 500, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}, "seed": 0, "device": "cpu"}


@pytest.mark.parametrize(
    ("algorithm", "kwargs", "message"),
    [
        (SAC, {"gamma": 1.5}, r"gamma must be a number in \[0, 1\], not 1.5"),
        (SAC, {"tau": float("nan")}, "tau must be"),
        (SAC, {"learning_rate": -1}, r"learning_rate must be a number in \[0, inf\)"),
        (SAC, {"learning_rate": "3e-4"}, "learning_rate must be a number"),
        (SAC, {"batch_size": 2.5}, "batch_size must be a whole number of at least 1"),
        (SAC, {"train_freq": (1, "hour")}, "unit of train_freq cannot be 'hour'"),
        (SAC, {"ent_coef": "atuo"}, "ent_coef must be 'auto'"),
        (SAC, {"ent_coef": "auto_0"}, "positive start"),
        (SAC, {"ent_coef": -0.1}, "ent_coef must be"),
        (SAC, {"target_entropy": 0.7}, r"target_entropy.*\(-inf, 0.693147\)"),
        (SAC, {"reward_scale": 0}, r"reward_scale.*\(0, inf\)"),
        *[(SAC, {"reward_scale": text}, "positive size") for text in ("auto_0", "auto_inf", "auto_", "automatic", "auto10")],
        (SAC, {"precision": "fp16"}, "precision cannot be 'fp16'"),
        (SAC, {"use_sde": "False"}, "use_sde must be True or False"),
        (SAC, {"use_sde": True, "action_smoothing": 0.5}, "Choose one"),
        (SAC, {"action_noise": NormalActionNoise(np.zeros(3), np.ones(3))}, "action_noise has 3 entries"),
        (SAC, {"n_target_critics": 3}, "n_target_critics must be a whole number from 1 to 2"),
        (SAC, {"learnig_rate": 1}, "no argument 'learnig_rate'. Did you mean 'learning_rate'"),
        (SAC, {"policy_kwargs": {"net_acrh": [8]}}, "Did you mean 'net_arch'"),
        (SAC, {"policy_kwargs": {"net_arch": 64}}, "net_arch must be a list"),
        (SAC, {"policy_kwargs": {"n_critics": 0}}, "n_critics must be"),
        (SAC, {"policy_kwargs": {"dueling": True}}, "dueling needs discrete"),
        (SAC, {"policy_kwargs": {"with_value_net": True}}, "Use ValueSAC"),
        (SQL, {"n_particle": 4}, "Did you mean 'n_particles'"),
        (SQL, {"n_particles": 4, "update_ratio": 0.1}, "at least 1 updated and 2 fixed"),
        (SQL, {"value_estimator": "unifrom"}, "Did you mean 'uniform'"),
        (SQL, {"ent_coef": 0}, "ent_coef must be above 0"),
        (SQL, {"value_estimator": "uniform", "reward_scale": "auto", "policy_kwargs": {"n_atoms": 5}}, "n_atoms needs"),
        (SQL, {"kernel": "gaussian"}, "kernel, unless a function"),
        (SQL, {"double_q": True}, "double_q needs discrete"),
        (SQL, {"use_sde": True}, "Use action_smoothing"),
        (ValueSAC, {"action_prior": "laplace"}, "Choose from normal, uniform"),
    ],
)
def test_meaningless_arguments(algorithm, kwargs, message):
    with pytest.raises(ValueError, match=message):
        algorithm("MlpPolicy", "Pendulum-v1", **{**TINY, **kwargs})


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"target_entropy": np.log(2)}, r"target_entropy.*\(0, 0.693147\)"),
        ({"target_entropy": -1}, "target_entropy"),
        ({"action_smoothing": 0.5}, "need continuous actions"),
        ({"sampler_update": "ras"}, "need no sampler"),
    ],
)
def test_meaningless_arguments_for_discrete_actions(kwargs, message):
    with pytest.raises(ValueError, match=message):
        SQL("MlpPolicy", "CartPole-v1", **TINY, **kwargs)


@pytest.mark.parametrize(
    ("observation_space", "action_space", "message"),
    [
        (box(1), box(1, np.inf), "too wide"),
        (box(1), box(1, np.finfo(np.float32).max), "too wide"),
        (box(1), spaces.Box(0, 3, (1,), np.int64), "Declare it as MultiDiscrete"),
        (box(1), spaces.Box(1, 1, (2,)), "single action"),
        (box(1), spaces.Sequence(box(1)), "action space Sequence.*ActionWrapper"),
        (spaces.Tuple([box(1)]), box(1), "observation space Tuple.*FlattenObservation"),
        (spaces.Dict(inner=spaces.Dict(part=box(1))), box(1), "without nesting"),
        (spaces.Dict(part=box(1)), box(1), "MultiInputPolicy"),
    ],
)
def test_unsupported_spaces(observation_space, action_space, message):
    with pytest.raises(ValueError, match=message):
        SQL("mlppolicy", SpacesEnv(observation_space, action_space), **TINY)


@pytest.mark.parametrize(("policy", "message"), [("CnnPolicy", "needs images"), ("MultiInputPolicy", "needs a Dict")])
def test_a_policy_that_does_not_fit_the_observations(policy, message):
    with pytest.raises(ValueError, match=message):
        SAC(policy, "Pendulum-v1", **TINY)


def test_a_subclass_of_sb3s_policy_is_pointed_to_custom_actors():
    with pytest.raises(ValueError, match="subclass ContinuousActor"):
        SAC(type("Custom", (sb3.sac.MlpPolicy,), {}), "Pendulum-v1", **TINY)


class Poisoned(gym.Wrapper):
    def __init__(self, env, quantity, step):
        super().__init__(env)
        self.quantity, self.steps_left = quantity, step

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps_left -= 1
        if self.steps_left == 0:
            obs, reward = (obs + np.nan, reward) if self.quantity == "observation" else (obs, np.inf)
        return obs, reward, *rest


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(("quantity", "step"), [("reward", 50), ("reward", 150), ("observation", 150), ("observation", 200)])
def test_non_finite_data_is_named_and_never_stored(quantity, step, normalize):
    """Step 200 ends an episode."""
    env = make_vec_env(lambda: Poisoned(gym.make("Pendulum-v1"), quantity, step))
    model = SAC("MlpPolicy", VecNormalize(env) if normalize else env, **TINY)
    with pytest.raises(NonFiniteError, match=f"Non-finite {quantity} at step {step}"):
        model.learn(300)
    assert model.replay_buffer.size() == step - 1


@pytest.mark.parametrize("algorithm", [SQL, SAC, ValueSAC])
def test_divergence_is_a_value_error_that_names_the_quantity(algorithm):
    with pytest.raises(ValueError, match=r"Non-finite (\w+_loss|ent_coef|action) at step 1\d\d.*learning_rate") as raised:
        algorithm("MlpPolicy", "Pendulum-v1", learning_rate=1e20, learning_starts=100, **TINY).learn(200)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_loading_what_does_not_fit(tmp_path):
    SAC("MlpPolicy", "Pendulum-v1", **TINY).save(tmp_path / "sac")
    with pytest.raises(ValueError, match="class that saved it"):
        SQL.load(tmp_path / "sac")
    with pytest.raises(ValueError, match="gamma must be"):
        SAC.load(tmp_path / "sac", gamma=2)
    with pytest.raises(ValueError, match="no environment"):
        SAC.load(tmp_path / "sac").learn(1)
    with pytest.warns(UserWarning, match="learning_rate is 0"):
        SAC.load(tmp_path / "sac", gym.make("Pendulum-v1"), learning_rate=0.0).learn(1)


def test_inspection_names_what_it_cannot_do():
    model, obs = SQL("MlpPolicy", "Pendulum-v1", **TINY), np.zeros((4, 3), np.float32)
    with pytest.raises(ValueError, match="ParticleActor has no density"):
        model.log_prob(obs, np.zeros((4, 1)))
    with pytest.raises(ValueError, match=r"actions must have shape \(4, 1\)"):
        model.q_values(obs, np.zeros((5, 1)))


def test_atoms_need_a_reward_scale_with_which_returns_fit():
    settings = dict(buffer_size=1, policy_kwargs={"n_atoms": 5})
    with pytest.raises(ValueError, match="reward_scale='auto'"):
        SAC("MlpPolicy", "Pendulum-v1", **settings)
    with pytest.warns(UserWarning, match="reward_scale='auto'"):
        SAC("MlpPolicy", "Pendulum-v1", reward_scale="auto_10", **settings)
    assert SAC("MlpPolicy", "Pendulum-v1", reward_scale=1, **settings).reward_scale == 1
