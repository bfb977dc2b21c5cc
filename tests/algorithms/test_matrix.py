"""Every algorithm with every actor, on every kind of space: it trains, acts validly, and survives saving."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_maxent import SAC, SQL, ValueSAC
from sb3_maxent.networks.actors import CategoricalActor, GaussianActor, ImplicitActor
from tests.tasks import SpacesEnv, box

IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
DICT = spaces.Dict(
    image=IMAGE, vector=spaces.Box(-1, 1, (2,), np.float64), scalar=spaces.Box(0, 1, ()), kind=spaces.Discrete(3)
)
OBSERVATIONS = {
    "vector": (box(3), "MlpPolicy", {}),
    "image": (IMAGE, "CnnPolicy", {"features_extractor_kwargs": {"features_dim": 8}}),
    "dict": (DICT, "MultiInputPolicy", {"features_extractor_kwargs": {"cnn_output_dim": 8}, "share_features_extractor": True}),
}
XQC = {"batch_norm": True, "weight_projection": True, "n_atoms": 11}
FLASH = {**XQC, "residual": True, "normalize_actor": True}
# Name -> algorithm, policy (None for the usual one), action space, arguments, policy arguments
LEARNERS = {
    "sql": (SQL, None, box(2), {"action_smoothing": 0.5}, {}),
    "sql-gaussian": (SQL, None, box(2), {"value_estimator": "fitted"}, {"actor_class": GaussianActor}),
    "sql-flow": (SQL, "LatentSpacePolicy", box(2), {}, {}),
    "sql-ras": (SQL, None, box(2), {"sampler_update": "ras"}, {}),
    "sql-xqc": (SQL, None, box(2), {"reward_scale": "auto"}, XQC),
    "sql-uniform": (SQL, None, box(2), {"value_estimator": "uniform"}, {"batch_norm": True}),
    "sql-droq": (SQL, None, box(2), {"n_target_critics": 2}, {"n_critics": 3, "dropout_rate": 0.1, "layer_norm": True}),
    "sql-discrete": (SQL, None, spaces.Discrete(3), {}, {"batch_norm": True}),
    "sql-flash": (SQL, None, box(2), {"reward_scale": "auto"}, FLASH),
    "sql-rainbow": (SQL, None, spaces.Discrete(3), {"reward_scale": 0.1, "munchausen": 0.9}, {**XQC, "dueling": True}),
    "sql-tqc": (SQL, None, box(2), {"n_value_samples": 2, "n_target_critics": 2}, {"n_quantiles": 5, "n_critics": 3}),
    "sql-iqn": (SQL, None, spaces.Discrete(3), {"munchausen": 0.9}, {"n_quantiles": 4, "dueling": True, "batch_norm": True}),
    "sac-tqc": (SAC, "GMMPolicy", box(2), {"prioritized_replay": True}, {**FLASH, "n_atoms": None, "n_quantiles": 5}),
    "sac-iqn": (SAC, None, spaces.MultiDiscrete([2, 3]), {"n_target_critics": 1}, {"n_quantiles": 4, "dropout_rate": 0.1}),
    "sac-flash-flow": (SAC, "LatentSpacePolicy", box(2), {"reward_scale": "auto"}, FLASH),
    "sac": (SAC, None, box(2), {}, {}),
    "sac-sde": (SAC, None, box(2), {"use_sde": True}, {}),
    "sac-mixture": (SAC, "GMMPolicy", box(2), {"action_smoothing": 0.5}, {}),
    "sac-flow": (SAC, "LatentSpacePolicy", box(2), {}, {}),
    "sac-xqc": (SAC, None, box(2), {"reward_scale": "auto", "policy_delay": 3}, XQC),
    "sac-discrete": (SAC, None, spaces.Discrete(3), {}, {}),
    "value": (ValueSAC, None, box(2), {"action_prior": "normal", "reward_scale": 0.1}, {"n_atoms": 11}),
    "value-mixture": (ValueSAC, "GMMPolicy", box(2), {"reparameterize": False}, {}),
    "value-flow": (ValueSAC, "LatentSpacePolicy", box(2), {"ent_coef": "auto"}, {}),
    "value-discrete": (ValueSAC, None, spaces.Discrete(3), {}, {}),
}
ACTION_SPACES = {
    "float64": spaces.Box(-0.1, 0.3, (2,), np.float64),
    "matrix": spaces.Box(-1, 1, (2, 3)),
    "scalar": spaces.Box(-1, 1, ()),
    "asymmetric-and-constant": spaces.Box(np.float32([0, -5, 2]), np.float32([1, 100, 2])),
    "discrete-offset": spaces.Discrete(3, start=-7),
    "multi-discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]], dtype=np.int32),
    "many-multi-discrete": spaces.MultiDiscrete([11] * 5, start=[-5] * 5),
    "multi-binary": spaces.MultiBinary([2, 2]),
    "many-multi-binary": spaces.MultiBinary(40),
}
OBSERVATION_SPACES = {
    "scalar": spaces.Box(0, 1, ()),
    "matrix-float64": spaces.Box(0, 1, (2, 2), np.float64),
    "discrete-offset": spaces.Discrete(3, start=5),
    "multi-discrete-offset": spaces.MultiDiscrete([2, 3], start=[-1, 4]),
    "multi-binary": spaces.MultiBinary(3),
}


def small(algorithm, policy, env, policy_kwargs=(), **kwargs):
    policy_kwargs = {"net_arch": [8], **dict(policy_kwargs)}
    return algorithm(policy, env, 1e-3, 50, 5, 4, seed=0, device="cpu", policy_kwargs=policy_kwargs, **kwargs)


def check_inspection(model, obs):
    actions = model.sample_actions(obs, 5)
    assert all(model.action_space.contains(actions[index, ...]) for index in range(5))
    results = [model.q_values(obs, actions), *([model.log_prob(obs, actions)] if model.actor.has_density else [])]
    assert all(result.shape == (5,) and np.isfinite(result).all() for result in results)
    # One row rounds otherwise than five. That happens in the critics' units, and an automatic scale multiplies it.
    assert model.q_values(obs, actions[2]) == pytest.approx(results[0][2], abs=max(1e-4, 1e-5 * model.reward_unit))
    assert model.soft_value(obs).shape == ()
    modes = model.modes(obs, 20)
    assert sum(mode.share for mode in modes) == pytest.approx(1)
    assert all(model.action_space.contains(np.asarray(mode.action)) for mode in modes)
    for deterministic in (True, False):
        assert model.action_space.contains(model.predict(obs, deterministic=deterministic)[0])


@pytest.mark.parametrize("observations", OBSERVATIONS)
@pytest.mark.parametrize("learner", LEARNERS)
def test_trains_saves_and_resumes(learner, observations, tmp_path):
    algorithm, policy, action_space, kwargs, policy_kwargs = LEARNERS[learner]
    observation_space, usual_policy, extractor_kwargs = OBSERVATIONS[observations]
    env = SpacesEnv(observation_space, action_space)
    model = small(algorithm, policy or usual_policy, env, {**policy_kwargs, **extractor_kwargs}, **kwargs)
    before = [network.parameters_to_vector() for network in model.policy.trained]
    model.learn(10)
    assert all(
        (network.parameters_to_vector() != old).any() for network, old in zip(model.policy.trained, before, strict=True)
    )
    obs = SpacesEnv(observation_space, action_space).reset(seed=1)[0]
    check_inspection(model, obs)

    model.save(tmp_path / "model.zip")
    model.policy.save(tmp_path / "policy.pt")
    model.actor.save(tmp_path / "actor.pt")
    for original, name in ((model, "model.zip"), (model.policy, "policy.pt"), (model.actor, "actor.pt")):
        loaded = type(original).load(tmp_path / name, device="cpu")
        assert (loaded.predict(obs, deterministic=True)[0] == original.predict(obs, deterministic=True)[0]).all()

    model.save_checkpoint(tmp_path / "checkpoint")
    model.learn(6, reset_num_timesteps=False)
    resumed = algorithm.load_checkpoint(tmp_path / "checkpoint", env=SpacesEnv(observation_space, action_space), device="cpu")
    resumed.learn(6, reset_num_timesteps=False)
    th.testing.assert_close(resumed.policy.state_dict(), model.policy.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("algorithm", [SQL, SAC])
@pytest.mark.parametrize("name", ACTION_SPACES)
def test_action_spaces(algorithm, name):
    model = small(algorithm, "MlpPolicy", SpacesEnv(box(3), ACTION_SPACES[name])).learn(12)
    check_inspection(model, box(3).sample())
    if isinstance(model.action_space, spaces.Box):
        assert np.abs(model.replay_buffer.actions).max() <= 1
        assert model.target_entropy == -np.sum(model.action_space.high > model.action_space.low)


@pytest.mark.parametrize("name", OBSERVATION_SPACES)
def test_observation_spaces(name):
    model = small(SAC, "MlpPolicy", SpacesEnv(OBSERVATION_SPACES[name], box(1))).learn(12)
    check_inspection(model, OBSERVATION_SPACES[name].sample())


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [SQL, SAC])
def test_dm_control_through_shimmy(algorithm, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    suite, shimmy = pytest.importorskip("dm_control.suite"), pytest.importorskip("shimmy")
    env = shimmy.DmControlCompatibilityV0(suite.load("walker", "walk"))
    assert env.observation_space["height"].shape == ()
    check_inspection(small(algorithm, "MultiInputPolicy", env).learn(20), env.reset()[0])


@pytest.mark.parametrize(
    ("algorithm", "policy", "action_space", "policy_kwargs", "message"),
    [
        (SQL, "GMMPolicy", box(2), {}, "cannot train the probabilities of MixtureActor"),
        (SQL, "MlpPolicy", spaces.Discrete(2), {"actor_class": CategoricalActor}, "Use SAC"),
        (SAC, "MlpPolicy", box(2), {"actor_class": ImplicitActor}, "needs an actor with a density"),
        (ValueSAC, "MlpPolicy", box(2), {"actor_class": ImplicitActor}, "needs an actor with a density"),
        (SAC, "GMMPolicy", spaces.Discrete(2), {}, "MixtureActor cannot act in Discrete"),
        (SQL, "LatentSpacePolicy", spaces.Discrete(2), {}, "FlowActor cannot act in Discrete"),
        (ValueSAC, "MlpPolicy", box(2), {"batch_norm": True}, "need target critics"),
        (SAC, "MlpPolicy", spaces.MultiBinary(9), {"n_atoms": 11}, "n_atoms needs continuous"),
    ],
)
def test_pairs_that_cannot_work_are_refused(algorithm, policy, action_space, policy_kwargs, message):
    with pytest.raises(ValueError, match=message):
        small(algorithm, policy, SpacesEnv(box(3), action_space), policy_kwargs, reward_scale="auto")
