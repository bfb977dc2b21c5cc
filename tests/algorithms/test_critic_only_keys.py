"""With critic_only_keys, Q knows what the simulator knows, and no action depends on it."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import DIAYN, SAC, SQL, VDS, HierarchicalSAC, ValueSAC, compose
from sb3_maxent.networks.actors import ParticleActor
from tests.compiling.twins import slow_unless
from tests.oracles.fitting import learn
from tests.saving.runs import tiny_model, weights
from tests.tasks import SpacesEnv, box

SPACE = spaces.Dict([("sensor", box(3)), ("mass", box(2)), ("switch", spaces.Discrete(3))])


def privileged(algorithm=SAC, policy="MultiInputPolicy", actions=None, keys=("mass",), policy_kwargs=(), **kwargs):
    envs = make_vec_env(lambda: SpacesEnv(SPACE, actions or box(2)), 2, seed=0)
    env = envs if algorithm is HierarchicalSAC else VecNormalize(envs, norm_obs_keys=["sensor", "mass"])
    policy_kwargs = dict(policy_kwargs, net_arch=[16], critic_only_keys=keys)
    return tiny_model(env, algorithm, policy, policy_kwargs=policy_kwargs, learning_rate=0.03, **kwargs)


def trained(*args, **kwargs):
    return privileged(*args, **kwargs).learn(24)


MODELS = {
    "sac": trained,
    "sql": lambda: trained(SQL),
    "mixture": lambda: trained(ValueSAC, "GMMPolicy"),
    "flow": lambda: trained(SQL, "LatentSpacePolicy"),
    "categorical": lambda: trained(actions=spaces.Discrete(50)),
    "diayn": lambda: trained(DIAYN, n_skills=2),
    "hierarchy": lambda: trained(HierarchicalSAC, lower_level=trained(policy="LatentSpacePolicy")),
    "composed": lambda: compose([trained(SQL), trained(SQL, seed=1)], gradient_steps=2),
}


def observations(n=20):
    batches = gym.vector.utils.batch_space(SPACE, n)
    batches.seed(0)
    return batches.sample()


def without_mass(obs):
    return {key: part for key, part in obs.items() if key != "mass"}


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_acts_without_the_key_which_its_critics_read(name, tmp_path):
    (original := MODELS[name]()).save(tmp_path / "model")
    model, obs = type(original).load(tmp_path / "model"), observations()
    heavier = obs | {"mass": obs["mass"] + 1}
    for deterministic in (True, False):
        actions = []
        for each in (obs, heavier, without_mass(obs)):
            th.manual_seed(0)
            actions.append(model.predict(each, deterministic=deterministic)[0])
        assert np.array_equal(actions[0], actions[1]) and np.array_equal(actions[0], actions[2])
    assert model.q_values(obs, actions[0]) != pytest.approx(model.q_values(heavier, actions[0]), abs=1e-4)


@pytest.mark.parametrize("name", slow_unless(MODELS, ["sac"]))
def test_the_exported_graph_does_not_ask_for_the_key(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, obs = MODELS[name](), observations()
    session = onnxruntime.InferenceSession(model.export_onnx(tmp_path / "policy"))
    assert [each.name for each in session.get_inputs()] == ["sensor", "switch"]
    expected, _ = model.predict(model.owners.collector.normalized(obs), deterministic=True)
    assert session.run(None, without_mass(obs))[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_a_resume_is_exact(algorithm, tmp_path):
    model = trained(algorithm)
    model.save_checkpoint(tmp_path)
    expected = weights(model.learn(8, reset_num_timesteps=False))
    resumed = algorithm.load_checkpoint(tmp_path, privileged(algorithm).env)
    assert weights(resumed.learn(8, reset_num_timesteps=False)) == expected


def test_hindsight_replay_and_the_curriculum_train_an_actor_that_lacks_the_achieved_goal():
    env, policy_kwargs = gym.make("MaxEnt/MazeA-v0", max_episode_steps=5), dict(net_arch=[8], critic_only_keys="achieved_goal")
    model = tiny_model(env, VDS, "MultiInputPolicy", n_members=2, n_candidates=4, policy_kwargs=policy_kwargs).learn(30)
    assert model._n_updates > 0 and set(model.actor.observation_space.keys()) == {"observation", "desired_goal"}


REFUSED = {
    "Did you mean 'mass'": lambda: privileged(keys=["mas"]),
    "must be a list": lambda: privileged(keys=True),
    "every key": lambda: privileged(keys=list(SPACE)),
    "needs Dict observations": lambda: tiny_model(policy_kwargs=dict(critic_only_keys=["mass"])),
    "which the observation lacks": lambda: privileged(DIAYN, keys=["skill"]),
    "encoder of its own": lambda: privileged(policy_kwargs=dict(share_features_extractor=True)),
    "ParticleActor, which acts by Q": lambda: privileged(SQL, policy_kwargs=dict(actor_class=ParticleActor)),
    "acts by Q. Use SAC": lambda: privileged(SQL, actions=spaces.Discrete(3)),
    "A lower level observes": lambda: privileged(HierarchicalSAC, lower_level=trained(policy="LatentSpacePolicy", keys=None)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_work_is_refused(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()


class HiddenWind(gym.Env):
    """One step, with r = -(a - cue - wind)² / (2 · 0.2²). The cue is ±0.3, and the wind ±0.2."""

    observation_space, action_space = spaces.Dict(cue=box(1), wind=box(1)), box(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {
            key: self.np_random.choice([-size, size], 1).astype(np.float32) for key, size in (("cue", 0.3), ("wind", 0.2))
        }
        return self.obs, {}

    def step(self, action):
        return self.obs, -float((action - self.obs["cue"] - self.obs["wind"])[0] ** 2) / 0.08, True, False, {}


@pytest.mark.parametrize("seed", slow_unless(range(3), [0]))
@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_the_actor_follows_q_averaged_over_what_it_cannot_see(algorithm, seed):
    """Q is the reward in each wind, and π ∝ exp(E_wind Q) = N(cue, 0.2²). An actor that saw the wind would be 0.2 off."""
    settings = dict(ent_coef=1.0, seed=seed, policy_kwargs=dict(critic_only_keys=["wind"]))
    model = learn(algorithm, HiddenWind(), 1000, "MultiInputPolicy", rate=1e-2, **settings)
    for cue, wind in ((0.3, 0.2), (0.3, -0.2), (-0.3, 0.2)):
        obs = {"cue": np.float32([cue]), "wind": np.float32([wind])}
        actions = model.sample_actions(obs, 5000)
        assert (actions.mean(), actions.std()) == pytest.approx((cue, 0.2), abs=0.05)
        # A critic that could not see the wind would give -1 for both.
        assert model.q_values(obs, np.float32([[cue + wind], [cue - wind]])) == pytest.approx([0, -2], abs=0.25)
