"""Both baselines behave as SB3's users expect: spaces, callbacks, normalization, saving and errors."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces, wrappers
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import CEM, KLPenaltyPPO, NonFiniteError
from sb3_maxent.datasets import record
from tests.tasks import SpacesEnv, box

PPO_SIZES = dict(n_steps=8, batch_size=8, n_epochs=2, lbfgs_iterations=3, target_kl=1e-7)
KINDS = {
    "cem": partial(CEM, population_size=6, elite_fraction=0.5, extra_std=0.5, extra_decay_generations=5),
    "sgd": partial(KLPenaltyPPO, **PPO_SIZES),
    "lbfgs": partial(KLPenaltyPPO, solver="lbfgs", **PPO_SIZES),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def pendulums(n_envs=2):
    return make_vec_env(lambda: gym.make("Pendulum-v1", max_episode_steps=4), n_envs)


def tiny(kind, env=None, policy="MlpPolicy", **kwargs):
    return KINDS[kind](policy, env or pendulums(), **dict(policy_kwargs=dict(net_arch=[4]), seed=0, device="cpu") | kwargs)


def weights(model):
    return model.policy.parameters_to_vector()


@every_kind
@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [
        (box(3), spaces.Box(np.float32([[0, 1], [2, 3]]), np.float32(5))),
        (spaces.Discrete(3), spaces.Discrete(4)),
        (spaces.Dict(b=box(2), a=spaces.MultiDiscrete([2, 3])), box(1)),
    ],
)
def test_spaces(kind, observation_space, action_space):
    if kind != "cem" and len(action_space.shape) > 1:
        action_space = spaces.MultiDiscrete([2, 3]) if kind == "sgd" else box(2)
    policy = "MultiInputPolicy" if isinstance(observation_space, spaces.Dict) else "MlpPolicy"
    model = tiny(kind, make_vec_env(lambda: SpacesEnv(observation_space, action_space, horizon=3), 2), policy)
    before = weights(model)
    model.learn(16)
    assert (weights(model) != before).any()
    assert action_space.contains(model.predict(observation_space.sample())[0])


@every_kind
def test_training_continues_after_load(kind, tmp_path):
    model = tiny(kind).learn(48)
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model", pendulums(), device="cpu")
    for each in (model, loaded):
        each.set_env(pendulums())
        each.set_random_seed(1)
        each.learn(48, reset_num_timesteps=False)
    assert (loaded.num_timesteps, loaded._n_updates) == (model.num_timesteps, model._n_updates)
    np.testing.assert_array_equal(weights(loaded), weights(model))
    if kind == "cem":
        assert th.equal(loaded.variance, model.variance)
    else:
        assert loaded.kl_coef == model.kl_coef > 1.5**3


@every_kind
def test_a_model_without_an_env_predicts_but_cannot_learn(kind, tmp_path):
    model, observation = tiny(kind).learn(1), np.ones(3, np.float32)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    loaded, policy = type(model).load(tmp_path / "model", device="cpu"), type(model.policy).load(tmp_path / "policy", "cpu")
    assert len({each.predict(observation, deterministic=True)[0].item() for each in (model, loaded, policy)}) == 1
    with pytest.raises(ValueError, match="no environment"):
        loaded.learn()


@every_kind
def test_learn_needs_no_length_and_an_evaluation_can_stop_it(kind, tmp_path):
    eval_env = VecNormalize(pendulums(1), training=False, norm_reward=False)
    stop = StopTrainingOnRewardThreshold(-1e6)
    callback = EvalCallback(eval_env, stop, n_eval_episodes=1, eval_freq=20, best_model_save_path=tmp_path, verbose=0)
    model = tiny(kind, VecNormalize(pendulums(3))).learn(callback=callback)
    assert (model._total_timesteps, model.num_timesteps, model._n_updates) == (100_000, 60, 2)
    np.testing.assert_array_equal(eval_env.obs_rms.mean, model.env.obs_rms.mean)
    np.testing.assert_array_equal(weights(type(model).load(tmp_path / "best_model")), weights(model))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["cem", "sgd"])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("quantity", ["reward", "observation"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_value_from_the_env_is_named(kind, normalize, quantity, value):
    def make():
        env = SpacesEnv(box(1), box(1))
        if quantity == "reward":
            return wrappers.TransformReward(env, lambda reward: value if env.steps == 3 else reward)
        return wrappers.TransformObservation(env, lambda obs: obs + value if env.steps == 3 else obs, None)

    model = tiny(kind, VecNormalize(make_vec_env(make)) if normalize else make())
    with pytest.raises(NonFiniteError, match=quantity):
        model.learn(16)
    assert np.isfinite(weights(model)).all()


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("cem", dict(populaton_size=8), "Did you mean 'population_size'"),
        ("cem", dict(population_size=8.5), "population_size must be a whole number"),
        ("cem", dict(elite_fraction=20), "elite_fraction must be"),
        ("cem", dict(elite_fraction=0.1), "gives 1 elites"),
        ("cem", dict(initial_std=0), "initial_std must be"),
        ("cem", dict(policy="CnnPolicy"), "policy cannot be 'CnnPolicy'"),
        ("cem", dict(policy_kwargs=dict(net_arc=[])), "Did you mean 'net_arch'"),
        ("cem", dict(policy_kwargs=dict(net_arch=dict(pi=[4]))), "list of widths"),
        ("cem", dict(policy_kwargs=dict(activation_fn=th.nn.PReLU)), "no weights of its own"),
        ("cem", dict(env=SpacesEnv(box(1), spaces.MultiBinary(2))), "Box or Discrete"),
        ("sgd", dict(clip_range=0.2), "no argument 'clip_range'"),
        ("sgd", dict(solver="bfgs"), "Did you mean 'lbfgs'"),
        ("sgd", dict(target_kl=None), "target_kl must be"),
        ("sgd", dict(n_steps=1, env="CartPole-v1"), "at least 2"),
        ("sgd", dict(policy_kwargs=dict(net_arc=[])), "Did you mean 'net_arch'"),
    ],
)
def test_bad_arguments_are_named(kind, arguments, message):
    with pytest.raises(ValueError, match=message):
        tiny(kind, **arguments)


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:You are trying to run")
@every_kind
def test_a_model_moves_between_gpu_and_cpu(kind, tmp_path):
    model = tiny(kind, device="cuda").learn(16)
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model", pendulums(), device="cpu")
    np.testing.assert_array_equal(weights(loaded), weights(model))
    assert loaded.learn(16)._n_updates == 2


@pytest.mark.parametrize("algorithm", [CEM, KLPenaltyPPO])
def test_a_baseline_can_be_recorded(algorithm):
    assert len(record("CartPole-v1", algorithm("MlpPolicy", "CartPole-v1"), n_steps=3)["actions"]) == 3
