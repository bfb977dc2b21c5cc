"""A composed model is an ordinary one, whatever its parents were and however they are given."""

import json
import shutil
from base64 import b64decode
from pathlib import Path
from zipfile import ZipFile

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import DIAYN, SAC, SQL, HierarchicalSAC, ValueSAC, compose
from sb3_maxent.algorithms.composition.parents import States, draw_states, draw_transitions, open_parents
from sb3_maxent.networks.actors import MixtureActor, ParticleActor
from sb3_maxent.saving.plain_data import fingerprint
from tests.saving.runs import short_pendulum, tiny_model, weights
from tests.tasks import SpacesEnv, box

IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
MIXED = spaces.Dict(position=box(2), mode=spaces.Discrete(3), level=spaces.Box(0, 1, ()))
XQC = dict(batch_norm=True, weight_projection=True, n_atoms=11)


def case(algorithm, observation_space=None, action_space=None, policy="MlpPolicy", networks=(), slow=True, **kwargs):
    env_spaces = (observation_space or box(3), action_space or box(2, 3))
    kwargs = dict(algorithm=algorithm, policy=policy, policy_kwargs=dict(networks, net_arch=[8]), **kwargs)
    return pytest.param(env_spaces, kwargs, marks=[pytest.mark.slow] if slow else [])


CASES = {
    "sql": case(SQL, slow=False),
    "sql_ras": case(SQL, sampler_update="ras", value_estimator="fitted"),
    "sql_discrete": case(SQL, MIXED, spaces.Discrete(3), "MultiInputPolicy", dict(dueling=True), slow=False),
    "sac_mixture": case(SAC, policy="GMMPolicy", networks=dict(n_components=3, dropout_rate=0.2, layer_norm=True)),
    "sac_flow": case(SAC, policy="LatentSpacePolicy", prioritized_replay=True),
    "sac_sde": case(SAC, use_sde=True),
    "sac_xqc": case(SAC, networks=XQC, reward_scale="auto"),
    "sac_tqc": case(SAC, networks=dict(n_quantiles=5)),
    "sql_iqn": case(SQL, action_space=spaces.Discrete(3), networks=dict(n_quantiles=4)),
    "sac_discrete": case(SAC, spaces.Discrete(4), spaces.MultiDiscrete([2, 3])),
    "sac_images": case(SAC, IMAGE, policy="CnnPolicy", networks=dict(share_features_extractor=True)),
    "value_sac": case(ValueSAC),
}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_env(env_spaces, normalize=False):
    env = make_vec_env(lambda: SpacesEnv(*env_spaces))
    keys = ["position"] if env_spaces[0] is MIXED else None
    return VecNormalize(env, norm_obs_keys=keys) if normalize and (keys or len(env_spaces[0].shape) == 1) else env


def trained_pair(env_spaces, kwargs):
    """The first is normalized where the space allows it."""
    return [tiny_model(make_env(env_spaces, seed == 0), **{"n_steps": 1, **kwargs}, seed=seed).learn(20) for seed in (0, 1)]


def probes(env_spaces):
    env = make_vec_env(lambda: SpacesEnv(*env_spaces), 4, seed=0)
    return env.reset(), np.stack([env.action_space.sample() for _ in range(4)])


@pytest.fixture(scope="module")
def parents():
    return [tiny_model(seed=seed).learn(20) for seed in (0, 1)]


@pytest.mark.parametrize(("env_spaces", "kwargs"), CASES.values(), ids=CASES)
def test_result_averages_saves_composes_again_and_fine_tunes(env_spaces, kwargs):
    parents, (obs, actions) = trained_pair(env_spaces, kwargs), probes(env_spaces)
    before = [weights(parent) for parent in parents]
    model = compose(parents, (1, 3), 2)
    kind = SQL if kwargs["algorithm"] is SQL else SAC
    assert type(model) is kind and isinstance(model.actor, type(parents[0].actor))
    shares = np.divide((1, 3), [float(parent.owners.temperature()) * parent.reward_unit for parent in parents])
    expected = np.average([parent.q_values(obs, actions) for parent in parents], axis=0, weights=shares)
    np.testing.assert_allclose(model.q_values(obs, actions), expected, rtol=1e-4, atol=1e-5)

    model.save("composed")
    loaded = kind.load("composed", make_env(env_spaces))
    np.testing.assert_array_equal(loaded.predict(obs, deterministic=True)[0], model.predict(obs, deterministic=True)[0])
    again = compose(["composed", model], gradient_steps=1, observations=obs)
    np.testing.assert_allclose(again.q_values(obs, actions), expected, 1e-4, 1e-5)

    frozen = fingerprint([term.state_dict() for term in loaded.critic.terms])
    loaded.learn(20)
    assert np.abs(loaded.q_values(obs, actions) - expected).max() > 1e-4
    for critic in (loaded.critic, loaded.critic_target):
        assert fingerprint([term.state_dict() for term in critic.terms]) == frozen
    corrected = compose(parents, (1, 3), 2, divergence_correction=True)
    assert np.abs(corrected.q_values(obs, actions) - expected).max() > 1e-5
    assert [weights(parent) for parent in parents] == before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sql", "sql_discrete"])
def test_result_exports_to_onnx(name):
    onnxruntime = pytest.importorskip("onnxruntime")
    env_spaces, kwargs = CASES[name].values
    model, (obs, _) = compose(trained_pair(env_spaces, kwargs), gradient_steps=2), probes(env_spaces)
    model.export_onnx("policy.onnx")
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, obs if isinstance(obs, dict) else {"observation": obs})
    np.testing.assert_allclose(actions, model.predict(obs, deterministic=True)[0], atol=1e-4)


def test_fine_tuning_resumes_exactly(parents):
    def fresh():
        return compose(parents, gradient_steps=2, env=make_vec_env(short_pendulum, 2), seed=3)

    fresh().learn(20).save_checkpoint("run")
    resumed = SAC.load_checkpoint("run", make_vec_env(short_pendulum, 2)).learn(10, reset_num_timesteps=False)
    assert weights(resumed) == weights(fresh().learn(30))


def test_zip_pickles_neither_networks_nor_code():
    parent = tiny_model(make_env((box(3), spaces.Discrete(2)), normalize=True), SQL, learning_rate=lambda progress: 1e-3)
    compose([compose([parent]), parent]).save("composed")
    attributes = json.loads(ZipFile("composed.zip").read("data")).values()
    pickles = b"".join(b64decode(value[":serialized:"]) for value in attributes if ":serialized:" in str(value))
    assert b"ComposedPolicy" in pickles
    assert b"_make_function" not in pickles and b"_forward_hooks" not in pickles


def test_policy_saves_by_itself(parents):
    policy = compose(parents, gradient_steps=0).policy
    policy.save("policy.pth")
    assert fingerprint(type(policy).load("policy.pth").state_dict()) == fingerprint(policy.state_dict())


def test_checkpoints_give_the_result_of_live_models_and_zips_their_q():
    env_spaces = box(3), box(2)
    parents = trained_pair(env_spaces, dict(algorithm=SQL, optimize_memory_usage=True))
    for name, parent in zip("ab", parents, strict=True):
        parent.save(f"{name}.zip")
        parent.save_checkpoint(f"{name}_run")
    corrected = dict(gradient_steps=3, divergence_correction=True, seed=0)
    assert weights(compose(["a_run", Path("b_run")], **corrected)) == weights(compose(parents, **corrected))
    probe = probes(env_spaces)
    from_zips, from_models = (compose(models, gradient_steps=0) for models in (["a", "b.zip"], parents))
    np.testing.assert_array_equal(from_zips.q_values(*probe), from_models.q_values(*probe))

    shutil.rmtree("a_run/replay")
    with pytest.warns(UserWarning, match="damaged or missing"):
        assert type(compose(["a_run", "b_run"], gradient_steps=1)) is SQL


@pytest.mark.parametrize("algorithm", [SAC, SQL, ValueSAC])
def test_a_zip_is_opened_with_its_class(algorithm):
    tiny_model(algorithm=algorithm).save("model")
    assert type(open_parents(["model"], "cpu")[0]) is algorithm


def test_a_zip_plays_its_own_policy_in_the_env_for_states():
    parent = tiny_model(VecNormalize(make_vec_env(short_pendulum))).learn(20)
    parent.actor.mu.bias.data.fill_(99)  # It always pushes with full torque, and so gains speed in one direction.
    parent.save("pushing")
    states = compose(["pushing"], gradient_steps=1, env=make_vec_env(short_pendulum, 3), seed=0).owners.replay.state_sample
    np.testing.assert_allclose(np.hypot(states[:, 0], states[:, 1]), 1, rtol=1e-5)
    assert len(np.unique(states, axis=0)) > 1000 and states[:, 2].mean() > 1


def test_a_zip_without_states_asks_for_them(parents):
    sb3.SAC("MlpPolicy", "Pendulum-v1", policy_kwargs=dict(net_arch=[8]), buffer_size=1).save("old")
    with pytest.raises(ValueError, match=r"Model 2 has no states .* `env=` .* `observations=`"):
        compose([parents[0], "old"])
    model = compose([parents[0], "old"], gradient_steps=1, observations=[[1, 0, 0.5]])
    np.testing.assert_array_equal(np.unique(model.owners.replay.state_sample, axis=0), [[1, 0, 0.5]])


def test_another_algorithm_or_actor_can_be_chosen(parents):
    assert type(compose(parents, gradient_steps=1, algorithm=SQL).actor) is ParticleActor
    model = compose(parents, gradient_steps=1, policy_kwargs=dict(actor_class=MixtureActor, n_components=2))
    assert model.actor.n_components == 2


def test_states_are_drawn_in_proportion_to_the_steps_behind_them():
    sources = [States(np.zeros((50, 1)), 100), States(np.ones((5, 1)), 300)]
    assert draw_states(sources, 4000, np.random.default_rng(0)).mean() == pytest.approx(0.75, abs=0.02)


class Counter(gym.Env):
    """Counts to 3, and ends there by termination and by a time limit in turn. The observation tells which."""

    observation_space, action_space, episodes = box(2, 9), box(1), 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        self.state = np.array([0, self.episodes % 2], np.float32)
        return self.state, {}

    def step(self, action):
        self.state = self.state + np.float32([1, 0])
        return self.state, 0.0, bool(self.state[0] == 3 and self.state[1]), bool(self.state[0] == 3), {}


@pytest.mark.parametrize("kwargs", [{}, dict(optimize_memory_usage=True, n_steps=3)])
def test_transitions_are_single_steps(kwargs):
    model = tiny_model(make_vec_env(Counter, 2), buffer_size=20, learning_starts=99, **kwargs).learn(34)
    drawn = draw_transitions([model.replay_buffer], 200, np.random.default_rng(0))
    np.testing.assert_array_equal(drawn.next_observations - drawn.observations, [[1, 0]] * 200)
    np.testing.assert_array_equal(drawn.terminated, (drawn.next_observations == [3, 1]).all(1))


@pytest.mark.parametrize(
    ("make_other", "message"),
    [
        (lambda: tiny_model(SpacesEnv(box(3), box(1, 2))), "Model 2 has the observation_space"),
        (lambda: tiny_model(SpacesEnv(short_pendulum().observation_space, box(1))), "Model 2 has the action_space"),
        (lambda: tiny_model(ent_coef=0), "ent_coef=0"),
        (lambda: tiny_model(algorithm=ValueSAC, action_prior="normal"), "action_prior"),
        (lambda: tiny_model(algorithm=DIAYN), "is a DIAYN, whose critic values skills or latents"),
        (lambda: tiny_model(algorithm=DIAYN).save("skills") or "skills", "is a DIAYN"),
        (lambda: tiny_model(algorithm=HierarchicalSAC, lower_level=tiny_model(policy="LatentSpacePolicy")), "Hierarchical"),
        (lambda: sb3.PPO("MlpPolicy", "Pendulum-v1"), "Pass one of this package's"),
        (lambda: sb3.PPO("MlpPolicy", "Pendulum-v1").save("ppo") or "ppo", "not a maximum-entropy model"),
        (lambda: "nowhere", "does not exist"),
        (lambda: __file__, "is not a saved model"),
        (lambda: ".", "not the folder of a Zoo run"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(parents, make_other, message):
    with pytest.raises(ValueError, match=message):
        compose([parents[0], make_other()])


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        (dict(models="a.zip"), "must be a list"),
        (dict(models=[]), "must be a list"),
        (dict(weights=[1]), "one number for each of the 2"),
        (dict(weights=[1, -1]), "Each of the weights"),
        (dict(weights=[1, np.nan]), "Each of the weights"),
        (dict(weights=[0, 0]), "All weights are 0"),
        (dict(gradient_steps=-1), "gradient_steps must be"),
        (dict(observations=np.zeros((5, 2))), "observations must be a batch"),
        (dict(observations=np.zeros((0, 3))), "observations must be a batch"),
        (dict(observations=np.full((5, 3), np.nan)), "holds a NaN"),
        (dict(observations="states.npy"), "observations must be a batch"),
        (dict(observations=np.zeros((5, 3)), divergence_correction=True), "leave the observations out"),
        (dict(ent_coef=0.1), "follows from the parents"),
        (dict(algorithm="sql"), "must be the class"),
        (dict(batchsize=3), "Did you mean 'batch_size'"),
        (dict(policy_kwargs=dict(weight_projection=True)), "cannot use weight_projection"),
        (dict(env="MountainCarContinuous-v0"), "must have the models' spaces"),
        (dict(learning_rate=1e30), "Non-finite"),
    ],
)
def test_a_bad_argument_is_named(parents, kwargs, message):
    with pytest.raises(ValueError, match=message):
        compose(**{"models": parents, "gradient_steps": 5, **kwargs})


def test_the_correction_needs_replay_and_one_discount(parents):
    parents[1].save("model")
    with pytest.raises(ValueError, match="model 2 has no replay buffer"):
        compose([parents[0], "model"], divergence_correction=True)
    with pytest.raises(ValueError, match="needs one gamma"):
        compose([parents[0], tiny_model(gamma=0.5).learn(1)], divergence_correction=True)


def test_normalizing_twice_is_refused(parents):
    model, env = compose(parents, gradient_steps=0), VecNormalize(make_vec_env(short_pendulum))
    model.save("composed")
    for attach in (model.set_env, lambda env: SAC.load("composed", env), lambda env: compose(parents, env=env)):
        with pytest.raises(ValueError, match="needs raw observations"):
            attach(env)
    with pytest.raises(ValueError, match="and rewards"):
        model.set_env(VecNormalize(make_vec_env(short_pendulum), norm_obs=False))
    model.set_env(make_vec_env(short_pendulum))
    assert model.learn(18)._n_updates == 2
