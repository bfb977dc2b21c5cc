"""What users do to SB3's SAC has the same effect here, also once the update and acting are compiled."""

import io

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from rl_zoo3.callbacks import ParallelTrainCallback
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.sac.policies import Actor, SACPolicy
from torch import nn

from sb3_maxent import DIAYN, SAC, SQL
from sb3_maxent.policies import MlpPolicy
from tests.saving.runs import TINY, AtStep, short_pendulum, tiny_model, weights
from tests.tasks import Bandit, SpacesEnv, box, flat

OBS, ACTIONS = th.linspace(-1, 1, 6).view(2, 3), th.tensor([[0.3], [-0.6]])


def sb3s(env=None, policy="MlpPolicy", **kwargs):
    return tiny_model(env, sb3.SAC, policy, **kwargs)


def reopened(model, algorithm=SAC, **kwargs):
    model.save(file := io.BytesIO())
    return algorithm.load(file, device="cpu", **kwargs)


def gentle(algorithm):
    class Gentle(algorithm):
        def predict(self, *args, **kwargs):
            actions, state = super().predict(*args, **kwargs)
            return actions.clip(-0.1, 0.1), state

    return Gentle


class GentlePolicy(MlpPolicy):
    def _predict(self, *args, **kwargs):
        return super()._predict(*args, **kwargs).clamp(-0.05, 0.05)


class Constant(SquashedDiagGaussianDistribution):
    def sample(self):
        self.gaussian_actions = 0 * self.distribution.mean + 0.04
        return self.gaussian_actions.tanh()


def limit_by_hook(model):
    model.actor.register_forward_hook(lambda _module, _inputs, actions: actions.clamp(-0.05, 0.05))


def limit_by_parameters(model):
    usual = model.actor.get_action_dist_params
    model.actor.get_action_dist_params = lambda obs: (0 * usual(obs)[0], 0 * usual(obs)[1] - 9, {})


@pytest.mark.parametrize(
    ("kwargs", "change"),
    [
        (dict(algorithm=gentle(SAC)), None),
        (dict(algorithm=gentle(SQL)), None),
        (dict(policy=GentlePolicy), None),
        (dict(policy=GentlePolicy, algorithm=DIAYN), None),
        ({}, limit_by_hook),
        ({}, limit_by_parameters),
        ({}, lambda model: setattr(model.actor, "action_dist", Constant(1))),
    ],
)
def test_a_limit_on_predicted_actions_holds_in_training(kwargs, change):
    model = tiny_model(learning_starts=0, **kwargs)
    if change:
        change(model)
    assert 0 < 2 * np.abs(model.learn(12).replay_buffer.actions[:12, :, 0]).max() < 0.1001


@pytest.mark.parametrize("algorithm", [SAC, SQL])
@pytest.mark.parametrize("smoothing", [0, 0.9])
def test_collecting_through_predict_takes_the_actions_of_the_shortcut(algorithm, smoothing):
    class Passing(algorithm):
        def predict(self, *args, **kwargs):
            return super().predict(*args, **kwargs)

    long, short = (
        tiny_model(algorithm=each, learning_starts=0, gradient_steps=0, action_smoothing=smoothing).learn(20).replay_buffer
        for each in (Passing, algorithm)
    )
    assert long.actions == pytest.approx(short.actions, abs=1e-5)


def test_a_distribution_of_the_users_cannot_be_smoothed():
    model = tiny_model(action_smoothing=0.5, learning_starts=0)
    model.actor.action_dist = Constant(1)
    with pytest.raises(ValueError, match="action_dist and action_smoothing"):
        model.learn(1)


def test_a_hook_that_a_resampled_policy_cannot_call_is_refused():
    limit_by_hook(model := tiny_model(algorithm=SQL))
    with pytest.raises(ValueError, match="hook on the actor would have no effect"):
        model.learn(1)


def test_a_predict_that_cannot_collect_is_refused():
    with pytest.raises(ValueError, match="does not collect with its own predict"):
        tiny_model(algorithm=gentle(DIAYN)).learn(1)


def halve_values(model):
    model.critic.register_forward_hook(lambda _module, _inputs, values: tuple(value / 2 for value in values))


def shift_targets(model):
    usual = model.critic_target.forward
    model.critic_target.forward = lambda obs, actions: tuple(value + 5 for value in usual(obs, actions))


@pytest.mark.parametrize("change", [halve_values, shift_targets, limit_by_parameters])
def test_changed_members_train_exactly_as_in_sb3(change):
    theirs = sb3s(learning_rate=0.01, learning_starts=100).learn(30)
    ours, unchanged = (reopened(theirs, env=short_pendulum()) for _ in range(2))
    for model in (theirs, ours, unchanged):
        model.replay_buffer, model._current_progress_remaining = theirs.replay_buffer, 1
        model.target_entropy = -2.0 if model is theirs else -2
        if model is not unchanged:
            change(model)
        model.set_random_seed(1)
        model.train(3, 8)
    vectors = [model.policy.parameters_to_vector() for model in (theirs, ours, unchanged)]
    assert vectors[1] == pytest.approx(vectors[0], abs=1e-4) and vectors[2] != pytest.approx(vectors[0], abs=1e-3)


@pytest.mark.parametrize(
    ("kwargs", "feature"),
    [
        (dict(algorithm=SQL), "SQL"),
        (dict(policy_delay=2), "policy_delay"),
        (dict(policy_kwargs=dict(n_quantiles=5)), "n_quantiles"),
    ],
)
def test_a_changed_member_that_training_cannot_call_is_refused(kwargs, feature):
    halve_values(model := tiny_model(**kwargs))
    with pytest.raises(ValueError, match=f"would not call your critic.forward.*lacks {feature}"):
        model.learn(1)


def test_hooks_on_inner_modules_get_what_they_get_in_sb3():
    model, shapes = tiny_model(), set()
    model.critic.qf0.register_forward_hook(lambda _module, inputs, _outputs: shapes.add(tuple(x.shape for x in inputs)))
    model.actor.features_extractor.register_forward_hook(lambda *_: shapes.add("flatten"))
    model.learn(18)
    assert shapes == {((8, 4),), "flatten"}


def test_replaced_critics_are_the_ones_that_train_and_are_saved():
    model, donor = tiny_model(tau=1.0), tiny_model(seed=1)
    model.critic, model.policy.critic_target = donor.critic, donor.critic_target
    before = donor.critic.parameters_to_vector()
    loaded = reopened(model.learn(18))
    assert (donor.critic.parameters_to_vector() != before).any()
    assert (loaded.critic_target.parameters_to_vector() == donor.critic.parameters_to_vector()).all()


def test_plain_q_networks_train_and_their_targets_stay_in_evaluation_mode():
    model = tiny_model()
    for critic in (model.critic, model.critic_target):
        critic.qf0 = critic.q_networks[0] = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
    model.critic.optimizer = th.optim.Adam(model.critic.parameters())
    before = model.critic.qf0[0].weight.clone()
    assert not th.equal(model.learn(18).critic.qf0[0].weight, before)
    assert model.critic.qf0.training and not model.critic_target.qf0.training


def test_an_overridden_set_training_mode_is_called():
    model = tiny_model()
    model.actor.set_training_mode = lambda mode: model.actor.eval()
    assert model.learn(18).critic.training and not model.actor.training


class Phases(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, features_dim=3)
        self.phases = nn.Parameter(th.ones(3, dtype=th.cfloat))

    def forward(self, observations):
        return (observations * self.phases).real


def test_complex_weights_train():
    model = tiny_model(policy_kwargs=dict(net_arch=[8], features_extractor_class=Phases)).learn(18)
    assert (model.critic.features_extractor.phases != 1).all()


def test_a_weight_whose_layout_changes_keeps_its_moments():
    changed, usual = (tiny_model(learning_rate=0.01).learn(20) for _ in range(2))
    weight = changed.critic.qf0[0].weight
    weight.data = weight.data.t().contiguous().t()
    for model in (changed, usual):
        model.set_random_seed(1)
        model.train(3, 8)
    th.testing.assert_close(weight, usual.critic.qf0[0].weight)


@pytest.mark.parametrize("use_sde", [False, True])
def test_members_give_what_sb3s_give(use_sde):
    theirs = sb3s(use_sde=use_sde)
    results = []
    for model in (theirs, reopened(theirs)):
        mean, log_std, others = model.actor.get_action_dist_params(OBS)
        density = model.actor.action_dist.proba_distribution(mean, log_std, **others).log_prob(ACTIONS)
        results.append([density, model.critic.q1_forward(OBS, ACTIONS), model.actor.latent_pi(OBS)])
    th.testing.assert_close(*results)
    assert isinstance(model, sb3.SAC) and isinstance(model.policy, SACPolicy) and isinstance(model.actor, Actor)
    assert not isinstance(tiny_model(algorithm=SQL), sb3.SAC)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_networks_can_be_scripted():
    trunk = tiny_model().actor.latent_pi
    th.testing.assert_close(th.jit.script(trunk)(OBS), trunk(OBS))


def test_sb3s_policy_class_opens_the_policys_file(tmp_path):
    policy = tiny_model().policy
    policy.save(tmp_path / "policy")
    th.testing.assert_close(SACPolicy.load(tmp_path / "policy", "cpu")(OBS, True), policy(OBS, True))


def test_optimizers_come_in_sb3s_order():
    model, seen = tiny_model(), []
    model._update_learning_rate = seen.extend
    model.learn(17)
    assert seen == [model.actor.optimizer, model.critic.optimizer, model.ent_coef_optimizer]


def test_the_zoos_parallel_training_works_or_is_refused():
    model = tiny_model(train_freq=10)
    before = model.actor.parameters_to_vector()
    wait = AtStep(25, lambda _: parallel.process.join())
    model.learn(30, [parallel := ParallelTrainCallback(gradient_steps=2), wait])
    assert (model.actor.parameters_to_vector() != before).any()
    with pytest.raises(ValueError, match=r"ParallelTrainCallback.*lacks reward_scale"):
        tiny_model(reward_scale=3).learn(30, [ParallelTrainCallback()])


def test_a_zip_from_before_sb3_1_0_opens():
    old = sb3s()
    old.train_freq, old.n_episodes_rollout = -1, 2
    model = reopened(old)
    assert type(model) is SAC and (model.train_freq.frequency, model.train_freq.unit.value) == (2, "episode")


@pytest.mark.parametrize(("kwargs", "expected"), [(dict(gamma=0.5), (3, 0.5)), (dict(n_steps=2), (2, 0.99))])
def test_an_n_step_zip_of_sb3s_takes_new_settings(kwargs, expected):
    buffer = reopened(sb3s(n_steps=3), env=short_pendulum(), **kwargs).replay_buffer
    assert (buffer.n_steps, buffer.gamma) == expected


class Subclassed(SACPolicy):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: sb3s(policy=Subclassed),
        lambda: sb3s(target_entropy=5.0),
        lambda: sb3s(SpacesEnv(box(3), box(1, 1e9))),
        lambda: sb3s(SpacesEnv(box(3), spaces.Box(np.float32([0, -1]), np.float32([0, 1])))),
    ],
)
def test_a_zip_that_only_sb3_can_hold_opens_as_its_model(make):
    theirs = make()
    with pytest.warns(UserWarning, match="opens as SB3's own SAC"):
        model = reopened(theirs)
    assert (model.predict(OBS.numpy(), deterministic=True)[0] == theirs.predict(OBS.numpy(), deterministic=True)[0]).all()
    with pytest.raises(ValueError):
        reopened(theirs, policy_delay=2)


@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_the_critics_follow_their_own_schedule(algorithm):
    model = tiny_model(algorithm=algorithm, learning_rate=0.001, critic_learning_rate=LinearSchedule(0.5, 0.1, 1.0))
    assert model.critic.optimizer.param_groups[0]["lr"] == 0.5
    for each in (model, reopened(model, algorithm, env=short_pendulum())):
        rates = [optimizer.param_groups[0]["lr"] for optimizer in each.learn(18)._optimizers()]
        assert rates == pytest.approx([0.001, 0.1, 0.001])


def test_each_networks_gradient_is_clipped_and_the_temperatures_is_not():
    kwargs = dict(max_grad_norm=0.01, policy_kwargs=dict(net_arch=[8], optimizer_class=th.optim.SGD), learning_rate=0.5)
    model = tiny_model(**kwargs).learn(TINY["learning_starts"])
    before = [network.parameters_to_vector() for network in model.policy.trained]
    model.train(1, 8)
    moves = [np.linalg.norm(net.parameters_to_vector() - old) for net, old in zip(model.policy.trained, before, strict=True)]
    assert moves == pytest.approx([0.005, 0.005], rel=1e-3) and model.log_ent_coef.grad.abs() > 0.1


@pytest.mark.parametrize("kwargs", [dict(max_grad_norm=0), dict(critic_learning_rate=-1), dict(critic_learning_rate="fast")])
def test_meaningless_rates_and_norms_are_refused(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        tiny_model(**kwargs)


def test_train_works_before_any_learn():
    model = tiny_model(Bandit(flat, box(1)))
    before = weights(model)
    model.replay_buffer.add(Bandit.OBS, Bandit.OBS, np.zeros(1), np.ones(1), np.ones(1), [{}])
    model.train(1, 8)
    assert weights(model) != before


def test_many_envs_log_and_warn_of_few_updates():
    env = sb3.common.env_util.make_vec_env(short_pendulum, 16)
    with pytest.warns(UserWarning, match="one update for every 16 transitions") as caught:
        model = tiny_model(env).learn(64)
    assert len(caught) == 1 and model.logger.name_to_value["train/updates_per_transition"] == 1 / 16


def test_gymnasiums_vector_env_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match="make_vec_env"):
        tiny_model(gym.make_vec("Pendulum-v1", 2))


def test_a_limit_on_predicted_actions_is_exported_or_refused(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")

    with pytest.raises(ValueError, match="cannot hold your predict"):
        tiny_model(algorithm=gentle(SAC)).export_onnx(tmp_path / "policy")
    model = tiny_model(policy=GentlePolicy)
    model.actor.mu.bias.data.fill_(9)
    session = onnxruntime.InferenceSession(model.export_onnx(tmp_path / "policy"))
    assert session.run(None, {"observation": np.zeros((1, 3), np.float32)})[0] == pytest.approx(0.1)
