"""Users' subclasses, which rely on the hooks in docs/architecture.md and on what the first release's SAC was written with."""

import math

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from sb3_maxent import DIAYN, SAC, SQL, ValueSAC
from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.networks.actors import CategoricalActor, FlowActor, GaussianActor, ImplicitActor
from sb3_maxent.networks.mlp import make_mlp
from tests.saving.runs import TINY, tiny_model, weights
from tests.tasks import Bandit, SpacesEnv, box, gaussian

CONTINUOUS, DISCRETE = box(1), spaces.Discrete(3)
N_UPDATES = 3
N_STEPS = TINY["learning_starts"] + N_UPDATES

SETUP_HOOKS = ("_check_arguments", "_setup_model", "_default_actor", "_check_actor")
VALUE_HOOKS = ("_value_sample", "_soft_value")
ACTOR_HOOKS = ("_actor_loss", "_actor_q")

# The class, the action space and the arguments.
PARENTS = {
    "sac": (SAC, CONTINUOUS, {}),
    "sac_discrete": (SAC, DISCRETE, {}),
    "sql": (SQL, CONTINUOUS, {}),
    "sql_uniform": (SQL, CONTINUOUS, dict(value_estimator="uniform")),
    "sql_fitted": (SQL, CONTINUOUS, dict(value_estimator="fitted")),
    "sql_ras": (SQL, CONTINUOUS, dict(sampler_update="ras")),
    "sql_discrete": (SQL, DISCRETE, {}),
    "value_sac": (ValueSAC, CONTINUOUS, {}),
    "value_sac_scored": (ValueSAC, CONTINUOUS, dict(reparameterize=False)),
    "diayn": (DIAYN, CONTINUOUS, dict(n_skills=2)),
    "diayn_sql": (DIAYN, CONTINUOUS, dict(n_skills=2, policy_kwargs=dict(actor_class=ImplicitActor))),
}
# ValueSAC's next value is its network's, and discrete SQL has no actor to train.
UNUSED_HOOKS = {"value_sac": VALUE_HOOKS, "value_sac_scored": VALUE_HOOKS, "sql_discrete": ACTOR_HOOKS}


def parents_with(hook):
    return [name for name in PARENTS if hook not in UNUSED_HOOKS.get(name, ())]


def build(name, mixin=None, env=None, width=8, actor_class=None, **kwargs):
    """A tiny model of a parent, or of its subclass with the methods of ``mixin``."""
    parent, action_space, arguments = PARENTS[name]
    algorithm = parent if mixin is None else type("Subclass", (mixin, parent), {})
    policy_kwargs = {"net_arch": [width], **arguments.get("policy_kwargs", {})}
    policy_kwargs |= {"actor_class": actor_class} if actor_class else {}
    return tiny_model(
        env or SpacesEnv(box(2), action_space), algorithm, **{**arguments, **kwargs, "policy_kwargs": policy_kwargs}
    )


def fit(name, mixin, reward):
    """Train on one state that never ends, at a rate that falls to zero."""
    env = TimeLimit(Bandit(reward, PARENTS[name][1], loops=True), 1)
    settings = dict(learning_rate=lambda remaining: 0.1 * remaining, gamma=0.5, tau=1.0, ent_coef=0.5, batch_size=32)
    model = build(name, mixin, env, width=16, learning_starts=40, **settings)
    return model.learn(100)


def mean_q(model):
    """With one state, DIAYN's rewards only say which skill was drawn more often, and cancel in the mean over skills."""
    means = []
    for skill in range(getattr(model, "n_skills", 1)):
        model.skill = skill
        means.append(model.q_values(Bandit.OBS, model.sample_actions(Bandit.OBS, 200)).mean())
    return np.mean(means)


def logged(model):
    return {key: value for key, value in model.logger.name_to_value.items() if key.startswith("train/")}


def flat_weights(network):
    return th.nn.utils.parameters_to_vector(network.parameters()).detach()


class HomeMadeSAC(MaxEntAlgorithm):
    """SAC from the hooks alone, with a factor on the next state's entropy, and a probe that learns to predict Q."""

    def __init__(self, *args, entropy_weight=1.0, **kwargs):
        self.entropy_weight = entropy_weight
        super().__init__(*args, **kwargs)

    def _check_arguments(self):
        super()._check_arguments()
        if self.entropy_weight < 0:
            raise ValueError("entropy_weight is negative")

    def _setup_model(self):
        super()._setup_model()
        # A loaded model has its probe already.
        if not hasattr(self, "probe"):
            with th.random.fork_rng(devices=[]):
                self.probe = make_mlp(self.actor.features_dim, 1, [4])
            self.probe.optimizer = th.optim.SGD(self.probe.parameters(), lr=0.1)

    def _default_actor(self):
        return GaussianActor if isinstance(self.action_space, spaces.Box) else CategoricalActor

    def _check_actor(self):
        if not self.actor.has_density:
            raise ValueError("the actor has no density")

    def _value_sample(self, obs):
        return self.actor.sample(self.actor.features(obs))

    def _soft_value(self, sample, q_values, ent_coef, stats):
        stats["next_entropy"] = sample.entropy().mean()
        return th.addcmul(sample.expect(q_values), self.entropy_weight * ent_coef, sample.entropy())

    def _actor_loss(self, obs, ent_coef, stats):
        features, critic_features = self.policy.features_for_actor_loss(obs)
        sample = self.actor.sample(features)
        stats["entropy"] = -sample.average(sample.log_prob.detach()).detach()
        weighted_log_prob = ent_coef * sample.log_prob
        q_values = self._actor_q(critic_features, sample.actions)

        probe_loss = (self.probe(features.detach()).squeeze(1) - sample.expect(q_values).detach()).square().mean()
        self.probe.optimizer.zero_grad()
        probe_loss.backward()
        self.probe.optimizer.step()
        stats["probe_loss"] = probe_loss.detach()
        return sample.average(weighted_log_prob - q_values)


@pytest.mark.parametrize(
    ("action_space", "kwargs"),
    [
        (CONTINUOUS, {}),
        (DISCRETE, {}),
        (CONTINUOUS, dict(prioritized_replay=True, n_steps=2, policy_delay=2, n_target_critics=1, gradient_steps=2)),
    ],
    ids=["continuous", "discrete", "options"],
)
def test_sac_written_with_the_hooks_ends_with_the_weights_of_sac(action_space, kwargs):
    sac, own = (tiny_model(SpacesEnv(box(2), action_space), kind, **kwargs).learn(N_STEPS) for kind in (SAC, HomeMadeSAC))
    assert weights(own) == weights(sac)
    assert logged(own).items() >= logged(sac).items()
    assert logged(own).keys() - logged(sac).keys() == {"train/next_entropy", "train/probe_loss"}


@pytest.mark.filterwarnings("ignore:.*replay buffer is empty")
def test_a_new_algorithm_keeps_its_argument_and_its_network_through_save_and_load(tmp_path):
    model = tiny_model(algorithm=HomeMadeSAC, entropy_weight=0.25)
    untrained = flat_weights(model.probe)
    model.learn(N_STEPS).save(tmp_path / "model.zip")
    assert not th.equal(flat_weights(model.probe), untrained)

    loaded = HomeMadeSAC.load(tmp_path / "model.zip", env=model.get_env(), device="cpu")
    assert loaded.entropy_weight == 0.25
    assert weights(loaded) == weights(model)
    assert th.equal(flat_weights(loaded.probe), flat_weights(model.probe))
    loaded.learn(N_STEPS)
    assert weights(loaded) != weights(model)
    assert not th.equal(flat_weights(loaded.probe), flat_weights(model.probe))
    with pytest.raises(ValueError, match="entropy_weight is negative"):
        HomeMadeSAC.load(tmp_path / "model.zip", entropy_weight=-1.0)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        (dict(entropy_weight=-1.0), "entropy_weight is negative"),
        (dict(gamma=2.0), "gamma"),
        (dict(entropy_wieght=1.0), "entropy_weight"),
        (dict(policy_kwargs=dict(actor_class=ImplicitActor)), "the actor has no density"),
    ],
    ids=["own argument", "inherited argument", "misspelling", "actor"],
)
def test_a_new_algorithm_refuses_what_its_checks_refuse(kwargs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tiny_model(algorithm=HomeMadeSAC, **kwargs)


def passing_through(hooks, calls):
    """A mixin whose ``hooks`` only note the call and ask the parent."""

    class Mixin:
        pass

    def override(hook):
        def method(self, *args, **kwargs):
            calls.append(hook)
            return getattr(super(Mixin, self), hook)(*args, **kwargs)

        return method

    for hook in hooks:
        setattr(Mixin, hook, override(hook))
    return Mixin


@pytest.mark.parametrize("name", PARENTS)
def test_overrides_that_only_call_super_change_nothing(name):
    """
    Nothing but SQL's default actor, which is the implicit one where a hook shapes the actor's loss, and its entropy
    bonus, which is left whole for a hook that makes the value.
    """
    update_hooks = VALUE_HOOKS + ACTOR_HOOKS
    for hooks in [SETUP_HOOKS + update_hooks, *([hook] for hook in update_hooks)]:
        calls = []
        model = build(name, passing_through(hooks, calls)).learn(N_STEPS)
        is_implicit = name == "sql" and not set(hooks).isdisjoint(ACTOR_HOOKS)
        bonus = {"backup_entropy": True} if "_soft_value" in hooks else {}
        parent = build(name, actor_class=ImplicitActor if is_implicit else None, **bonus).learn(N_STEPS)
        assert weights(model) == weights(parent), hooks
        assert logged(model) == logged(parent), hooks
        for hook in set(hooks).difference(UNUSED_HOOKS.get(name, ())):
            assert calls.count(hook) == N_UPDATES if hook in update_hooks else hook in calls, hook


@pytest.mark.parametrize("name", ["sac", "sql", "value_sac", "diayn"])
def test_a_subclass_chooses_the_default_actor_and_can_refuse_others(name):
    class FlowsOnly:
        def _default_actor(self):
            return FlowActor

        def _check_actor(self):
            super()._check_actor()
            if not isinstance(self.actor, FlowActor):
                raise ValueError("flows only")

    model = build(name, FlowsOnly)
    untrained = flat_weights(model.actor)
    assert type(model.actor) is FlowActor
    assert not th.equal(flat_weights(model.learn(N_STEPS).actor), untrained)
    with pytest.raises(ValueError, match="flows only"):
        tiny_model(algorithm=type(model), policy_kwargs=dict(net_arch=[8], actor_class=GaussianActor))


class ConstantValue:
    def _soft_value(self, sample, q_values, ent_coef, stats):
        return th.full_like(super()._soft_value(sample, q_values, ent_coef, stats), 3.0)


class ConstantEntropy:
    def _value_sample(self, obs):
        sample = super()._value_sample(obs)
        return sample._replace(log_prob=th.full_like(sample.log_prob, -4.0))


class PeakedQ:
    def _actor_q(self, critic_features, actions):
        return 0 * super()._actor_q(critic_features, actions) + gaussian(0.5, 0.1)(actions)


class ZeroLoss:
    def _actor_loss(self, obs, ent_coef, stats):
        return 0 * super()._actor_loss(obs, ent_coef, stats)


@pytest.mark.parametrize("name", ["sac", "sql", "sql_uniform", "sql_discrete", "diayn"])
def test_a_constant_soft_value_sets_the_critics_fixed_point(name):
    model = fit(name, ConstantValue, reward=lambda action: 0.0)
    assert mean_q(model) == pytest.approx(0.5 * 3.0, abs=0.15)


@pytest.mark.parametrize("name", ["sac", "sql_uniform", "sql_discrete"])
def test_the_densities_of_the_value_sample_set_the_entropy_bonus(name):
    """Q = γ (Q + ent_coef · 4)."""
    model = fit(name, ConstantEntropy, reward=lambda action: 0.0)
    assert mean_q(model) == pytest.approx(0.5 * 0.5 * 4.0 / (1 - 0.5), abs=0.25)


@pytest.mark.parametrize("name", ["sac", "sql", "value_sac", "diayn"])
def test_the_actor_climbs_a_replaced_q_and_not_the_reward(name):
    model = fit(name, PeakedQ, reward=gaussian(-0.5, 1.0))
    assert np.median(model.sample_actions(Bandit.OBS, 1000)) == pytest.approx(0.5, abs=0.1)


def test_the_value_network_learns_from_a_replaced_q():
    class ConstantQ:
        def _actor_q(self, critic_features, actions):
            return 0 * super()._actor_q(critic_features, actions) + 3.0

    model = fit("value_sac", ConstantQ, reward=lambda action: 0.0)
    value = 3.0 + 0.5 * math.log(2)
    assert model.soft_value(Bandit.OBS) == pytest.approx(value, abs=0.2)
    assert mean_q(model) == pytest.approx(0.5 * value, abs=0.3)


@pytest.mark.parametrize("name", parents_with("_actor_loss"))
def test_a_zero_actor_loss_stops_the_actor_and_no_other_network(name):
    model = build(name, ZeroLoss)
    others = [other for other in ("critic", "value_net", "discriminator", "classifier") if hasattr(model, other)]
    before = {network: flat_weights(getattr(model, network)) for network in ["actor", *others]}
    model.learn(N_STEPS)
    assert [network for network in before if not th.equal(flat_weights(getattr(model, network)), before[network])] == others


@pytest.mark.parametrize("name", ["sac", "sql", "value_sac", "diayn"])
@pytest.mark.parametrize("excess", [-5.0, 5.0])
def test_the_entropy_in_the_stats_steers_the_temperature_and_all_stats_are_logged(name, excess):
    class ClaimedEntropy:
        def _actor_loss(self, obs, ent_coef, stats):
            loss = super()._actor_loss(obs, ent_coef, stats)
            stats["true_entropy"], stats["entropy"] = stats["entropy"], th.tensor(self.target_entropy + excess)
            return loss

    model = build(name, ClaimedEntropy, ent_coef="auto", learning_rate=0.01).learn(N_STEPS)
    # Under a constant gradient, each of Adam's steps is as long as the learning rate.
    assert model.log_ent_coef.item() == pytest.approx(-np.sign(excess) * 0.01 * N_UPDATES, rel=1e-3)
    assert logged(model)["train/entropy"] == model.target_entropy + excess
    assert abs(logged(model)["train/true_entropy"]) < 3


@pytest.mark.parametrize("name", ["sac", "sql", "value_sac", "diayn"])
def test_a_hook_assigned_on_an_instance_acts_like_an_override(name):
    replacements = {
        "_value_sample": (ConstantEntropy, lambda sample, *_: sample._replace(log_prob=th.full_like(sample.log_prob, -4.0))),
        "_soft_value": (ConstantValue, lambda value, *_: th.full_like(value, 3.0)),
        "_actor_q": (PeakedQ, lambda q_values, _, actions: 0 * q_values + gaussian(0.5, 0.1)(actions)),
        "_actor_loss": (ZeroLoss, lambda loss, *_: 0 * loss),
    }
    for hook, (mixin, change) in replacements.items():
        if name in parents_with(hook):
            subclassed = build(name, mixin).learn(N_STEPS)
            expected, actor_class = weights(subclassed), type(subclassed.actor)
            plain, model = weights(build(name, actor_class=actor_class).learn(N_STEPS)), build(name, actor_class=actor_class)
            original = getattr(model, hook)
            setattr(model, hook, lambda *args, original=original, change=change: change(original(*args), *args))
            assert weights(model.learn(N_STEPS)) == expected != plain, hook


def test_a_hook_can_be_assigned_and_removed_between_calls_to_learn():
    model = build("sac").learn(N_STEPS)
    calls = []

    def soft_value(sample, q_values, ent_coef, stats):
        calls.append(q_values.shape)
        return sample.expect(q_values)

    model._soft_value = soft_value
    model.learn(2, reset_num_timesteps=False)
    del model._soft_value
    model.learn(2, reset_num_timesteps=False)
    assert calls == [(TINY["batch_size"], 1)] * 2


class WithoutEntropy:
    def _actor_loss(self, obs, ent_coef, stats):
        return super()._actor_loss(obs, ent_coef, {})


def test_only_a_learned_temperature_needs_the_entropy():
    assert "train/entropy" not in logged(build("sac", WithoutEntropy, ent_coef=0.1).learn(N_STEPS))
    assert weights(build("value_sac", WithoutEntropy).learn(N_STEPS)) == weights(build("value_sac").learn(N_STEPS))
    with pytest.raises(ValueError, match="A learned temperature needs the policy's entropy"):
        build("sac", WithoutEntropy).learn(N_STEPS)


def test_diayn_with_sacs_update_takes_no_temperature_and_names_unused_arguments():
    assert build("diayn", ent_coef=0).learn(N_STEPS).logger.name_to_value["train/ent_coef"] == 0
    with pytest.warns(UserWarning, match="have no effect: value_estimator"):
        build("diayn", value_estimator="uniform")
