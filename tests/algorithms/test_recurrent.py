"""Recurrent policies: that acting and learning see the same memory, and sb3-contrib's interface."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv, FakeImageEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import DIAYN, SAC, SQL, HierarchicalSAC, ValueSAC, compose
from sb3_maxent.envs.history import History
from sb3_maxent.networks.actors import ImplicitActor
from tests.oracles.fitting import take_step
from tests.saving.runs import lower_level, short_pendulum, tiny_model
from tests.tasks import Bandit, SpacesEnv, box, flat

MIXED = spaces.Dict(position=spaces.Box(-1, 1, (2,), np.float64), gear=spaces.Discrete(3, start=1))
HYBRID = spaces.Dict(arm=box(2), grip=spaces.Discrete(2, start=5))


def recurrent(env=None, algorithm=SAC, policy="MlpLstmPolicy", policy_kwargs=(), **kwargs):
    return tiny_model(
        env, algorithm, policy, policy_kwargs={"net_arch": [8], "lstm_hidden_size": 5, **dict(policy_kwargs)}, **kwargs
    )


CASES = {
    "gaussian": lambda: recurrent(make_vec_env(short_pendulum, 2), n_steps=2, optimize_memory_usage=True),
    "gsde": lambda: recurrent(use_sde=True, policy_kwargs=dict(n_lstm_layers=2)),
    "mixture": lambda: recurrent(policy="GMMPolicy", action_smoothing=0.5),
    "flow-shared": lambda: recurrent(policy="LatentSpacePolicy", policy_kwargs=dict(share_features_extractor=True)),
    "xqc": lambda: recurrent(reward_scale="auto", policy_kwargs=dict(batch_norm=True, n_atoms=5)),
    "tqc": lambda: recurrent(policy_kwargs=dict(n_quantiles=5)),
    "iqn": lambda: recurrent(gym.make("CartPole-v1"), SQL, policy_kwargs=dict(n_quantiles=4)),
    "categorical": lambda: recurrent(SpacesEnv(spaces.Discrete(4), spaces.MultiDiscrete([2, 3], start=[1, -1]))),
    "particles": lambda: recurrent(VecNormalize(make_vec_env(short_pendulum, 2)), SQL),
    "implicit": lambda: recurrent(algorithm=SQL, value_estimator="uniform", policy_kwargs=dict(actor_class=ImplicitActor)),
    "boltzmann": lambda: recurrent(gym.make("CartPole-v1"), SQL, double_q=True, burn_in=2),
    "hybrid": lambda: recurrent(SpacesEnv(MIXED, HYBRID), SQL, "MultiInputLstmPolicy"),
    "images": lambda: recurrent(
        gym.wrappers.TimeLimit(FakeImageEnv(screen_height=36, screen_width=36, discrete=False), 4),
        policy="CnnLstmPolicy",
        policy_kwargs=dict(features_extractor_kwargs=dict(features_dim=4)),
        n_windows=2,
        window_length=3,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_every_actor_trains_its_memory_and_predicts_the_same_after_loading(name, tmp_path):
    model = CASES[name]()
    before = {key: value.clone() for key, value in model.policy.named_parameters() if "lstm" in key and "target" not in key}
    model.learn(24).save(tmp_path / "model")
    assert before and not any(th.equal(value, model.policy.get_parameter(key)) for key, value in before.items())

    model.policy.save(tmp_path / "policy")
    obs = model.env.reset()
    state = model.predict(obs)[1]
    for loaded in (type(model).load(tmp_path / "model"), type(model.policy).load(tmp_path / "policy")):
        np.testing.assert_equal(loaded.predict(obs, state, deterministic=True), model.predict(obs, state, deterministic=True))
    assert np.isfinite(evaluate_policy(model, model.env, 2)[0])


@pytest.mark.parametrize("burn_in", [0, 3])
@pytest.mark.parametrize("n_layers", [1, 2])
def test_stepwise_acting_equals_the_batched_pass(burn_in, n_layers):
    """The warm-up, action noise and the ends of episodes all lie on the way, and each env has its own."""
    env = make_vec_env(lambda: gym.wrappers.TimeLimit(SpacesEnv(box(3), box(2), 99), np.random.randint(4, 8)), 2, seed=0)
    noise = NormalActionNoise(np.zeros(2), np.ones(2))
    settings = dict(learning_rate=0, action_noise=noise, window_length=7 - burn_in, burn_in=burn_in)
    model, memories = recurrent(env, policy_kwargs=dict(n_lstm_layers=n_layers), **settings), {}

    def note(variables, _globals):
        memories.update(zip(map(bytes, model._last_obs), model.owners.controller.context.state[0][-1].numpy(), strict=True))
        return True

    with pytest.warns(UserWarning, match="learning_rate is 0"):
        model.learn(60, note)
    features = model.actor.features(model._make_sources()["critic"].draw(200).observations).detach().numpy()
    np.testing.assert_allclose(features[:, :5], [memories[bytes(row)] for row in features[:, 5:]], atol=1e-6)


def test_predict_remember_and_the_batched_pass_agree():
    model, state, remembered = recurrent(SpacesEnv(box(3), HYBRID), SQL), None, None
    for obs in np.random.default_rng(0).uniform(-1, 1, (4, 3)).astype(np.float32):
        action, state = model.predict(obs, state)
        remembered = model.remember(obs, action, state=remembered)
    for ours, theirs in zip(state, remembered, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_padding_changes_no_gradient_and_no_statistic(algorithm):
    def after_update(filler):
        model = recurrent(algorithm=algorithm, burn_in=2, learning_starts=99, policy_kwargs=dict(batch_norm=True)).learn(30)
        batch = model._make_sources()["critic"].draw(32)
        windows = batch.observations
        assert not windows.is_real.all()
        for part in (windows.observations, windows.previous_actions):
            part += filler * (1 - windows.is_real)
        for step in ("critic", "actor"):
            take_step(model, step, batch)
        return [weight.grad for weight in model.policy.parameters()], model.policy.state_dict()

    th.testing.assert_close(after_update(0), after_update(100), rtol=0, atol=0)


def test_burn_in_fills_the_memory_without_a_gradient():
    model = recurrent(SpacesEnv(box(3), box(1), 99), window_length=2, burn_in=3, learning_starts=99).learn(60)
    windows = model._make_sources()["critic"].draw(32).observations
    features = model.actor.features(windows._replace(observations=windows.observations.requires_grad_()))
    (gradient,) = th.autograd.grad(features.sum(), windows.observations)
    assert not gradient[:3].any() and gradient[3].any()
    changed = windows.observations.detach().index_fill(0, th.tensor([0]), 1)
    assert not th.allclose(model.actor.features(windows._replace(observations=changed)), features)


def test_windows_do_not_cross_a_reset_that_changes_no_observation():
    model = recurrent(Bandit(flat, box(1), loops=True), learning_starts=99).learn(3).learn(3)
    assert model.learn(2, reset_num_timesteps=False).replay_buffer.continues[:8, 0].tolist() == [0, 1, 1, 0, 1, 1, 1, 1]


def test_the_state_has_contribs_shape_and_episode_start_clears_single_envs():
    model, obs = recurrent(policy_kwargs=dict(n_lstm_layers=2)), np.ones((3, 3), np.float32)
    fresh, state = model.predict(obs, deterministic=True)
    assert [part.shape for part in state] == [(2, 3, 5), (2, 3, 5), (1, 3, 2)]
    kept = [part.copy() for part in state]
    actions, _ = model.predict(obs, state, np.array([False, True, False]), deterministic=True)
    assert (actions == fresh).ravel().tolist() == [False, True, False]
    np.testing.assert_equal(list(state), kept)
    assert model.predict(obs[0])[0].shape == (1,)
    with pytest.raises(ValueError, match="For 2 observations, state must have the shapes"):
        model.predict(obs[:2], state)
    with pytest.raises(ValueError, match="critic needs its memory"):
        model.q_values(obs, actions, state=state)


def test_large_batches_keep_each_row_with_its_state(monkeypatch):
    model, obs = recurrent(), np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)
    state = model.remember(obs[::-1], obs[:, :1])

    def results():
        actions, next_state = model.predict(obs, state, deterministic=True)
        return np.concatenate([actions, *next_state, model.q_values(obs, obs[:, :1], state=state)], axis=None)

    whole = results()
    monkeypatch.setattr("sb3_maxent.networks.base_model.NUMBERS_AT_ONCE", 20_000)
    np.testing.assert_allclose(results(), whole, atol=1e-6)


def test_an_overridden_predict_gets_the_state():
    class Noting(SAC):
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            seen.append(state[0].any())
            return super().predict(observation, state, episode_start, deterministic)

    seen = []
    recurrent(SpacesEnv(box(1), box(1), 3), Noting, learning_starts=0).learn(5)
    assert seen == [False, True, True, False, True]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: recurrent(prioritized_replay=True), "PrioritizedReplayBuffer cannot give"),
        (
            lambda: recurrent(BitFlippingEnv(3), SAC, "MultiInputLstmPolicy", replay_buffer_class=HerReplayBuffer),
            "cannot give",
        ),
        (lambda: recurrent(algorithm=DIAYN), "DIAYN cannot work with a recurrent policy"),
        (lambda: recurrent(algorithm=ValueSAC), "ValueSAC cannot work with a recurrent policy"),
        (lambda: recurrent(algorithm=HierarchicalSAC, lower_level=lower_level()), "cannot work with a recurrent policy"),
        (lambda: tiny_model(None, HierarchicalSAC, lower_level=recurrent(policy="LatentSpacePolicy")), "a level cannot have"),
        (lambda: compose([recurrent(), recurrent()]), "cannot be composed"),
        (lambda: tiny_model(burn_in=2), "no effect without a recurrent policy"),
        (lambda: tiny_model(policy_kwargs=dict(n_lstm_layers=2)), "needs a recurrent policy"),
        (lambda: recurrent(window_length=0), "window_length must be"),
        (lambda: recurrent(window_length=10_000, n_windows=4000), "over the limit"),
        (lambda: recurrent(policy_kwargs=dict(lstm_hidden_size=10**6)), "lstm_hidden_size must be"),
        (lambda: recurrent(policy="MultiInputLstmPolicy"), "needs a Dict"),
    ],
)
def test_what_cannot_work_is_refused_at_construction(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_memory_holds_the_action_that_an_override_has_put_in_place():
    class Limited(SAC):
        def _sample_action(self, *args):
            return tuple(np.full_like(actions, 0.25) for actions in super()._sample_action(*args))

    class Forgetful(SAC):
        _sample_action = OffPolicyAlgorithm._sample_action

    assert recurrent(SpacesEnv(box(1), box(1)), Limited).learn(3)._memory[2].tolist() == [[[0.25, 1]]]
    with pytest.raises(ValueError, match="must call the inherited one"):
        recurrent(algorithm=Forgetful).learn(3)


def test_a_large_batch_gets_enough_windows():
    batch = recurrent(batch_size=1024, learning_starts=99).learn(20)._make_sources()["critic"].draw(1024)
    assert batch.observations.is_real.shape[1] == 64


def test_an_assignment_without_effect_warns_and_leaves_the_model_loadable(tmp_path):
    model = tiny_model()
    model.burn_in = 4
    with pytest.warns(UserWarning, match="burn_in has no effect"):
        model.learn(2).save(tmp_path / "model")
    assert SAC.load(tmp_path / "model").burn_in == 4


def test_an_assigned_buffer_without_chains_is_refused():
    model = recurrent()
    model.replay_buffer = ReplayBuffer(100, model.observation_space, model.action_space)
    with pytest.raises(ValueError, match="ReplayBuffer cannot give"):
        model.learn(20)


@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_a_short_history_serves_a_policy_without_memory(algorithm):
    env = History(gym.make("MaxEnt/Gripper-v0"), 3, keys=["sensors"])
    settings = dict(
        action_masking=True, prioritized_replay=True, policy_kwargs=dict(net_arch=[8], critic_only_keys=["simulator"])
    )
    model = tiny_model(env, algorithm, "MultiInputPolicy", **settings).learn(20)
    assert model._n_updates == 4 and model.actor.features_dim == 3 * (4 + 3) + 2
