"""Every way to ask default SQL for actions gives the resampled policy, and the implicit sampler stays within reach."""

import math

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent import SQL, compose
from sb3_maxent.acting.noise import held_noise
from sb3_maxent.functional.stein import adaptive_rbf_kernel
from sb3_maxent.learning.batch import Batch
from sb3_maxent.learning.samplers import SVGDLoss
from sb3_maxent.networks.actors import ImplicitActor, ParticleActor
from sb3_maxent.policies import MlpPolicy
from tests.oracles.fitting import take_step
from tests.saving.runs import weights
from tests.tasks import Bandit, box, flat

N = 4000
# The mean of the law on [-1, 1] whose density is proportional to exp(2a). The untrained sampler's is near 0.
TILTED_MEAN = 0.53731


def small(n_envs=1, policy_kwargs=(), **kwargs):
    env = make_vec_env(lambda: Bandit(flat, box(1), loops=True), n_envs)
    settings = {"learning_starts": 0, "buffer_size": N, "batch_size": 8, "train_freq": 1, "seed": 0, "device": "cpu", **kwargs}
    return SQL("MlpPolicy", env, policy_kwargs={"net_arch": [], **dict(policy_kwargs)}, **settings)


def tilted(n_envs=1, **kwargs):
    """A model that is never trained, with Q = 0.2 a and α = 0.1."""
    model = small(n_envs, gradient_steps=0, ent_coef=0.1, **kwargs)
    for network in model.critic.q_networks:
        network.load_state_dict({"0.weight": th.tensor([[0.0, 0.2]]), "0.bias": th.zeros(1)})
    return model


def predicted(predictor):
    return predictor.predict(np.tile(Bandit.OBS, (N, 1)))[0]


def saved_policy(model, path):
    model.policy.save(path)
    return MlpPolicy.load(path, device="cpu")


def saved_model(model, path):
    model.save(path)
    return SQL.load(path, device="cpu")


ROUTES = {
    "predict": lambda path: predicted(tilted()),
    "sample_actions": lambda path: tilted().sample_actions(Bandit.OBS, N),
    "collecting": lambda path: tilted(100).learn(N).replay_buffer.actions,
    "smoothing": lambda path: tilted(200, action_smoothing=0.5).learn(N).replay_buffer.actions,
    "saved model": lambda path: predicted(saved_model(tilted(), path)),
    "saved policy": lambda path: predicted(saved_policy(tilted(), path)),
    "composition": lambda path: predicted(compose([tilted(), tilted()], gradient_steps=0, seed=0)),
}


@pytest.mark.parametrize("route", ROUTES)
def test_actions_follow_the_critic_and_the_temperature(route, tmp_path):
    assert ROUTES[route](tmp_path / "file").mean() == pytest.approx(TILTED_MEAN, abs=0.04)


def test_the_actor_alone_is_the_sampler():
    assert abs(predicted(tilted().actor).mean()) < TILTED_MEAN - 0.15


def test_each_observation_gets_its_own_actions_across_chunks():
    model = small(policy_kwargs={"net_arch": [2], "n_critics": 1, "layer_norm": False}, ent_coef=0.01)
    # Q = -|a - s|
    layers = {"0.weight": [[1.0, -1.0], [-1.0, 1.0]], "0.bias": [0.0, 0.0], "2.weight": [[-1.0, -1.0]], "2.bias": [0.0]}
    model.critic.qf0.load_state_dict({name: th.tensor(value) for name, value in layers.items()})
    obs = np.float32([[-0.5], [0.0], [0.5]])
    assert model.sample_actions(obs, 700).mean(1) == pytest.approx(obs, abs=0.03)


def test_held_noise_has_unit_variance_and_geometric_correlation():
    steps = [None]
    for _ in range(6):
        steps.append(held_noise(steps[-1], (20_000, 2, 1), 0.9))
    noise = np.reshape(steps[1:], (6, -1))
    assert noise.var(1) == pytest.approx(1, abs=0.03)
    assert np.corrcoef(noise)[0] == pytest.approx(0.9 ** np.arange(6), abs=0.02)


@pytest.mark.parametrize(
    "kwargs",
    [
        {"policy_kwargs": {"actor_class": ImplicitActor}},
        {"policy_kwargs": {"noise_skip": True}},
        {"policy_kwargs": {"n_candidates": 4}},
        {"sampler_update": "ras"},
        {"value_estimator": "sampler"},
        {"value_estimator": "uniform"},
    ],
)
def test_arguments_of_the_implicit_sampler_choose_it(kwargs):
    assert type(small(**kwargs).learn(3).actor) is ImplicitActor
    assert type(compose([small().learn(3)], gradient_steps=1, **kwargs).actor) is ImplicitActor


def test_a_default_model_takes_over_the_weights_of_an_implicit_sampler(tmp_path):
    source, model = small(policy_kwargs={"actor_class": ImplicitActor}).learn(5), small().learn(5)
    ent_coef = source.log_ent_coef.item()
    model.set_parameters(source.get_parameters())
    assert model.log_ent_coef.item() == pytest.approx(ent_coef, abs=2e-7) and model.replay_buffer.size() == 5
    for each in (model, saved_model(model, tmp_path / "model")):
        assert type(each.actor) is ImplicitActor
        assert each.predict(Bandit.OBS, deterministic=True)[0] == source.predict(Bandit.OBS, deterministic=True)[0]


def test_taking_over_only_a_sampler_leaves_the_critics_and_the_random_numbers():
    source, model = small(value_estimator="sampler", seed=1).learn(5), small().learn(5)
    q_value, generator = model.q_values(Bandit.OBS, [0.5]), th.get_rng_state()
    sampler = {name: weight for name, weight in source.policy.state_dict().items() if name.startswith("actor.")}
    model.set_parameters({"policy": sampler}, exact_match=False)
    assert model.q_values(Bandit.OBS, [0.5]) == q_value and th.equal(th.get_rng_state(), generator)
    assert th.equal(model.actor.noise_bank, source.actor.noise_bank)
    assert not th.equal(model.learn(5).actor.network.output_bias, source.actor.network.output_bias)


@pytest.mark.parametrize("kwargs", [{"policy_kwargs": {"actor_class": ParticleActor}}, {"policy_kwargs": {"n_components": 4}}])
def test_a_model_that_refuses_such_weights_keeps_its_own(kwargs):
    model = small(**kwargs)
    before = weights(model)
    with pytest.raises(ValueError, match="saved networks do not fit"):
        model.set_parameters(small(policy_kwargs={"actor_class": ImplicitActor}).get_parameters())
    assert weights(model) == before


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"n_pools": 0}, "n_pools"),
        ({"policy_kwargs": {"n_components": 0}}, "n_components"),
        ({"policy_kwargs": {"n_uniform": 0}}, "n_uniform"),
        ({"sampler_update": "ras", "policy_kwargs": {"actor_class": ParticleActor}}, "cannot train a ParticleActor"),
    ],
)
def test_bad_arguments_are_named(kwargs, message):
    with pytest.raises(ValueError, match=message):
        small(**kwargs)


class OwnQ(SQL):
    def _actor_q(self, critic_features, actions):
        return super()._actor_q(critic_features, actions) - actions.sum(-1)


def test_a_subclass_with_an_actor_hook_gets_the_implicit_sampler_or_a_warning(tmp_path):
    small().save(tmp_path / "model")
    assert type(OwnQ("MlpPolicy", "Pendulum-v1", buffer_size=1).actor) is ImplicitActor
    model = OwnQ.load(tmp_path / "model", env=small().get_env(), device="cpu")
    assert type(model.actor) is ParticleActor
    with pytest.warns(UserWarning, match="only train the sampler"):
        model.learn(3)


def test_a_loss_that_cannot_train_particles_is_refused():
    class PlainSVGD(SQL):
        def _make_actor_loss(self):
            return SVGDLoss(self.actor, 4, 0.5, adaptive_rbf_kernel)

    with pytest.raises(ValueError, match="needs a TransportLoss"):
        PlainSVGD("MlpPolicy", "Pendulum-v1", buffer_size=10, learning_starts=0).learn(2)


def test_training_weighs_the_policy_that_acts_when_svgd_follows_the_mean_of_the_critics():
    """The critics are 0.2 a and -0.2 a. Their mean is flat, which has the entropy log 2."""
    model = tilted(n_target_critics=2, learning_rate=0.0, n_pools=1000, sampler_batch_size=None)
    model.critic.qf1[0].weight.detach().neg_()
    entropy = math.log(1 - math.exp(-2)) + 1 - 2 / (math.exp(2) - 1)
    assert take_step(model, "actor", Batch(th.ones(1000, 1)))["entropy"] == pytest.approx(entropy, abs=0.04)
