"""``Dict`` and ``Tuple`` action spaces."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import DIAYN, SAC, SQL, ValueSAC
from sb3_maxent.networks.actors import ImplicitActor
from sb3_maxent.spaces import make_codec
from tests.buffers.streams import quick
from tests.saving.runs import tiny_model
from tests.tasks import SpacesEnv, box

PARTS = [
    spaces.Box(-3, 5, (2,)),
    spaces.Box(np.array([[0.1, 2]]), np.array([[0.3, 2]]), dtype=np.float64),
    spaces.Box(0, 1, ()),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2], [3]], start=[[4], [0]]),
    spaces.MultiBinary(2),
]
HYBRID = spaces.Dict([("z", PARTS[0]), ("a", spaces.Tuple([PARTS[3], PARTS[1]]))])
SPACES = {
    "hybrid": HYBRID,
    "many-choices": spaces.Tuple([spaces.MultiBinary(9), PARTS[2]]),
    "continuous": spaces.Dict(left=PARTS[0], right=PARTS[2]),
    "discrete": spaces.Tuple(PARTS[3:]),
}


def containers(members):
    lists = st.lists(members, min_size=1, max_size=3)
    return lists.map(spaces.Tuple) | lists.map(lambda parts: spaces.Dict(list(zip("zam", parts, strict=False))))


@quick
@given(containers(st.recursive(st.sampled_from(PARTS), containers, max_leaves=3)))
def test_an_action_survives_the_way_to_the_networks_and_back(space):
    codec = make_codec(space)
    space.seed(0)
    actions = [space.sample() for _ in range(3)]
    coded = codec.encode(th.as_tensor(codec.from_env(codec.as_array(actions))).float())
    back = codec.as_actions(codec.to_env(codec.decode(coded).numpy()))
    assert coded.shape == (3, codec.dim) and coded.abs().max() <= 1
    for ours, theirs in zip(back, actions, strict=True):
        assert space.contains(ours)
        np.testing.assert_allclose(spaces.flatten(space, ours), spaces.flatten(space, theirs), atol=1e-6)
    assert all(map(space.contains, codec.as_actions(codec.to_env(codec.random(5)))))


@pytest.mark.parametrize("name", SPACES)
@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_training_predicting_and_inspecting(algorithm, name, tmp_path):
    space = SPACES[name]
    env = VecNormalize(make_vec_env(lambda: SpacesEnv(box(2), space), 2))
    tiny_model(env, algorithm, n_steps=2, prioritized_replay=True).learn(24).save(tmp_path / "model")
    model, obs = algorithm.load(tmp_path / "model", env), env.reset()
    assert model.action_space == space and np.isfinite(evaluate_policy(model, env, 2)[0])
    assert space.contains(model.predict(obs[0])[0])
    assert [space.contains(action) for action in model.predict(obs, deterministic=True)[0]] == [True, True]
    actions = model.sample_actions(obs, 3)
    q_values = model.q_values(obs, actions)
    assert q_values.shape == (2, 3) and q_values[1, 2] == pytest.approx(model.q_values(obs[1], actions[1][2]), rel=1e-4)
    assert np.isfinite(model.soft_value(obs, 2)).all()
    with pytest.raises(ValueError, match="neither an action of"):
        model.q_values(obs[0], {"unknown": 1})


@pytest.mark.parametrize(
    "settings",
    [
        dict(policy="GMMPolicy", action_smoothing=0.9),
        dict(policy="LatentSpacePolicy", n_target_critics=1, policy_delay=2),
        dict(policy_kwargs=dict(net_arch=[8], batch_norm=True, dropout_rate=0.1)),
        dict(algorithm=SQL, action_smoothing=0.9, policy_kwargs=dict(net_arch=[8], batch_norm=True)),
        dict(algorithm=SQL, policy="LatentSpacePolicy"),
        dict(algorithm=SQL, value_estimator="fitted"),
        dict(algorithm=SQL, value_estimator="uniform", sampler_update="ras"),
        dict(algorithm=SQL, policy_kwargs=dict(net_arch=[8], actor_class=ImplicitActor)),
    ],
)
def test_every_continuous_actor_learns_beside_the_choices(settings):
    model = tiny_model(SpacesEnv(box(2), HYBRID), **settings)
    before = [weight.clone() for weight in (*model.actor.network.parameters(), next(model.actor.continuous.parameters()))]
    model.learn(22)
    after = (*model.actor.network.parameters(), next(model.actor.continuous.parameters()))
    assert not any(map(th.equal, before, after))
    assert float(model.discrete_temperature()) != 1 != float(model.owners.temperature())


def test_the_density_sums_and_integrates_to_one():
    model = tiny_model(SpacesEnv(box(1), spaces.Tuple([spaces.Box(0, 4, (1,)), spaces.Discrete(3)])), policy="GMMPolicy")
    grid = np.linspace(0, 4, 2001)[1::2, None]
    densities = np.exp(model.log_prob(np.ones(1), [[(x, k) for x in grid] for k in range(3)]))
    shares = np.bincount([k for _, k in model.sample_actions(np.ones(1), 10_000)]) / 10_000
    assert densities.sum(1) * 0.004 == pytest.approx(shares, abs=0.015)
    assert model.log_prob(np.ones(1), ([4.5], 0)) == -np.inf


def test_the_discrete_temperature_follows_its_setting_and_is_saved(tmp_path):
    model = tiny_model(SpacesEnv(box(2), HYBRID), ent_coef=0.3, learning_rate=0.01).learn(18)
    assert float(model.discrete_temperature()) == pytest.approx(0.3)
    model.discrete_ent_coef = "auto"
    model.train(1, 8)
    learned = float(model.discrete_temperature())
    assert learned == pytest.approx(0.3 * np.exp(-0.01), rel=1e-4) and float(model.owners.temperature()) == pytest.approx(0.3)
    model.save(tmp_path / "model")
    loaded = SAC.load(tmp_path / "model")
    loaded.soft_value(np.ones(2))
    assert float(loaded.discrete_temperature()) == learned
    assert float(SAC.load(tmp_path / "model", discrete_ent_coef=2).discrete_temperature()) == 2


def test_a_fixed_discrete_temperature_is_where_a_learned_one_goes_on_from(tmp_path):
    model = tiny_model(SpacesEnv(box(2), HYBRID))
    model.ent_coef = 0.03
    model.save(tmp_path / "model")
    assert float(SAC.load(tmp_path / "model", ent_coef="auto").discrete_temperature()) == pytest.approx(0.03)


def test_a_hybrid_model_takes_over_the_weights_of_an_implicit_sampler(tmp_path):
    source = tiny_model(SpacesEnv(box(2), HYBRID), SQL, value_estimator="sampler", seed=1).learn(24)
    model, obs = tiny_model(SpacesEnv(box(2), HYBRID), SQL).learn(24), np.float32([0.5, -0.5])
    model.set_parameters(source.get_parameters())
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    model.save_checkpoint(tmp_path / "checkpoints")
    expected = spaces.flatten(HYBRID, source.predict(obs, deterministic=True)[0])
    loaded = (
        SQL.load(tmp_path / "model"),
        model.policy.load(tmp_path / "policy"),
        SQL.load_checkpoint(tmp_path / "checkpoints"),
    )
    for each in (model, *loaded):
        assert type(each.actor.continuous) is ImplicitActor
        assert np.array_equal(spaces.flatten(HYBRID, each.predict(obs, deterministic=True)[0]), expected)


def test_taking_over_only_a_sampler_leaves_the_choices_which_go_on_learning():
    source = tiny_model(SpacesEnv(box(2), HYBRID), SQL, value_estimator="sampler", seed=1)
    model = tiny_model(SpacesEnv(box(2), HYBRID), SQL).learn(24)
    bias = model.actor.network.output_bias.clone()
    sampler = {name: weight for name, weight in source.policy.state_dict().items() if name.startswith("actor.continuous.")}
    model.set_parameters({"policy": sampler}, exact_match=False)
    assert th.equal(model.actor.continuous.noise_bank, source.actor.continuous.noise_bank)
    assert th.equal(model.actor.network.output_bias, bias)
    assert not th.equal(model.learn(24).actor.network.output_bias, bias)


def nested(depth):
    return spaces.Tuple([nested(depth - 1)]) if depth else box(1)


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        (spaces.Dict(a=spaces.Text(3)), {}, "not supported"),
        (spaces.Dict(), {}, "is empty"),
        (spaces.Dict(a=spaces.Box(-np.inf, np.inf)), {}, "too wide"),
        (spaces.Tuple([box(1), spaces.Discrete(1)]), {}, "single action"),
        (spaces.Tuple([box(1), spaces.Discrete(257)]), {}, "the limit is 256"),
        (nested(17), {}, "nested more than 16"),
        (HYBRID, dict(action_noise=NormalActionNoise(np.zeros(1), np.ones(1))), "discrete part"),
        (HYBRID, dict(use_sde=True), "only be used with continuous"),
        (HYBRID, dict(policy_kwargs=dict(dueling=True)), "dueling needs discrete"),
        (HYBRID, dict(reward_scale="auto", policy_kwargs=dict(n_atoms=5)), "n_atoms needs continuous"),
        (HYBRID, dict(discrete_ent_coef=-1), "discrete_ent_coef must be"),
        (HYBRID, dict(discrete_target_entropy=2), "discrete_target_entropy, unless"),
        (HYBRID, dict(algorithm=SQL, policy="GMMPolicy"), "Use SAC"),
        (HYBRID, dict(algorithm=DIAYN), "cannot work with Dict or Tuple actions"),
        (HYBRID, dict(algorithm=ValueSAC), "cannot work with Dict or Tuple actions"),
        (HYBRID, dict(algorithm=type("Hooked", (SAC,), {"_actor_q": print})), "no overridden hooks"),
        (box(1), dict(discrete_ent_coef=1), "no effect without actions with a discrete and a continuous part"),
    ],
)
def test_what_cannot_work_is_refused_at_construction(space, settings, message):
    with pytest.raises(ValueError, match=message):
        tiny_model(SpacesEnv(box(2), space), **settings)
