"""The algorithms as members of SB3's family: its arguments, zips, wrappers, buffers and callbacks."""

import inspect

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import SAC, SQL, ValueSAC
from sb3_maxent.acting.noise import next_noise
from sb3_maxent.functional.stein import adaptive_rbf_kernel
from sb3_maxent.learning.batch import Batch
from tests.oracles.fitting import take_step
from tests.tasks import Bandit, SpacesEnv, box, flat

both = pytest.mark.parametrize("algorithm", [SQL, SAC])
IMAGES = spaces.Box(0, 255, (1, 36, 36), np.uint8)


def tiny(algorithm, env="Pendulum-v1", policy="MlpPolicy", policy_kwargs=(), **kwargs):
    settings = {"buffer_size": 500, "batch_size": 8, "learning_starts": 10, "seed": 0, "device": "cpu", **kwargs}
    return algorithm(policy, env, policy_kwargs={"net_arch": [8], **dict(policy_kwargs)}, **settings)


def test_sac_has_sb3s_arguments_defaults_attributes_and_log_keys():
    theirs, ours = (list(inspect.signature(algorithm).parameters.values()) for algorithm in (sb3.SAC, SAC))
    assert [(item.name, item.default) for item in theirs] == [(item.name, item.default) for item in ours[: len(theirs)]]
    theirs, ours = tiny(sb3.SAC).learn(12), tiny(SAC).learn(12)
    assert all(hasattr(ours, name) for name in vars(theirs))
    assert theirs.logger.name_to_value.keys() <= ours.logger.name_to_value.keys()


def test_the_temperatures_attributes_can_be_read_and_set_before_the_model_is_built():
    model = tiny(SAC, _init_setup_model=False, ent_coef="auto_0.5")
    assert model.ent_coef_optimizer is None
    model.log_ent_coef = None
    model._setup_model()
    assert model.log_ent_coef.exp().item() == pytest.approx(0.5)


def test_a_boltzmann_actor_follows_every_change_of_the_temperature():
    model, obs = tiny(SQL, "CartPole-v1"), np.ones(4, np.float32)
    gap = np.diff(model.q_values(obs, [0, 1]))
    model.log_ent_coef.data.fill_(-1)
    assert np.diff(model.log_prob(obs, [0, 1])) == pytest.approx(gap * np.e, rel=1e-3)
    borrower = tiny(SQL, "CartPole-v1")
    borrower.set_parameters(model.get_parameters())
    assert borrower.log_ent_coef.item() == pytest.approx(-1)
    model.ent_coef_optimizer, model.ent_coef_tensor = None, th.tensor(0.1)
    assert np.diff(model.log_prob(obs, [0, 1])) == pytest.approx(gap / 0.1, rel=1e-3)


def test_one_update_equals_sb3s():
    """With noise that is always 0.5, the same batch and plain gradient descent, the two take the same step."""
    kwargs = {"policy_kwargs": {"optimizer_class": th.optim.SGD}, "learning_rate": 0.01, "ent_coef": "auto_0.3", "tau": 0.3}
    theirs, ours = tiny(sb3.SAC, **kwargs).learn(10), tiny(SAC, **kwargs).learn(10)
    ours.policy.load_state_dict(theirs.policy.state_dict())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(th.distributions.Normal, "rsample", lambda self: self.loc + 0.5 * self.scale)
        ours.actor.noise = lambda features, n: th.full((len(features), n, 1), 0.5)
        for model in (theirs, ours):
            np.random.seed(0)
            model.train(gradient_steps=2, batch_size=8)
    th.testing.assert_close(ours.policy.state_dict(), theirs.policy.state_dict())
    th.testing.assert_close(ours.log_ent_coef, theirs.log_ent_coef)
    for key, value in theirs.logger.name_to_value.items():
        assert ours.logger.name_to_value[key] == pytest.approx(value, rel=1e-4), key


@pytest.mark.filterwarnings("ignore:The saved .* held other weights")
@pytest.mark.parametrize(
    ("make_env", "kwargs"),
    [
        (lambda: gym.make("Pendulum-v1"), {}),
        (lambda: gym.make("Pendulum-v1"), {"use_sde": True, "ent_coef": 0.2, "n_steps": 3, "policy_kwargs": {"n_critics": 3}}),
        (lambda: SpacesEnv(IMAGES, box(2, 3.0)), {"policy": "CnnPolicy", "policy_kwargs": {"share_features_extractor": True}}),
        (
            lambda: BitFlippingEnv(3, continuous=True, max_steps=3),
            {"policy": "MultiInputPolicy", "replay_buffer_class": sb3.HerReplayBuffer},
        ),
    ],
    ids=["default", "sde", "shared-cnn", "her"],
)
def test_opens_a_zip_saved_by_sb3(make_env, kwargs, tmp_path):
    theirs = tiny(sb3.SAC, make_env(), **kwargs).learn(15)
    theirs.save(tmp_path / "sb3")
    obs, _ = make_env().reset(seed=0)
    without_env = SAC.load(tmp_path / "sb3", device="cpu")
    assert without_env.replay_buffer is None
    assert without_env.predict(obs, deterministic=True)[0] == pytest.approx(
        theirs.predict(obs, deterministic=True)[0], abs=1e-6
    )
    ours = SAC.load(tmp_path / "sb3", make_env(), device="cpu").learn(15)
    assert ours._n_updates == 10


@pytest.mark.parametrize("algorithm", [SQL, SAC, ValueSAC])
def test_target_update_interval_counts_across_calls(algorithm):
    model, targets = tiny(algorithm, target_update_interval=4, tau=1.0).learn(10), []
    for _ in range(8):
        model.train(gradient_steps=1, batch_size=8)
        targets.append(model.policy.target_updater.target.parameters_to_vector())
    assert [(targets[index] != targets[index - 1]).any() for index in range(1, 8)] == [0, 0, 1, 0, 0, 0, 1]
    assert (targets[-1] == getattr(model, "value_net", model.critic).parameters_to_vector()).all()


@pytest.mark.parametrize(("algorithm", "expected"), [(SAC, [2, 7, 2]), (ValueSAC, [2, 7, 7, 2])])
def test_policy_delay_holds_back_only_the_actor_and_the_temperature(algorithm, expected):
    model = tiny(algorithm, policy_delay=3, ent_coef="auto").learn(17)
    assert [next(iter(optimizer.state.values()))["step"] for optimizer in model._optimizers()] == expected


@both
def test_everything_at_once(algorithm, tmp_path):
    env, eval_env = (VecNormalize(make_vec_env("Pendulum-v1", n_envs)) for n_envs in (2, 1))
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))
    kwargs = {"learning_rate": lambda progress: 1e-3 * progress, "gradient_steps": -1, "tensorboard_log": str(tmp_path)}
    model = tiny(algorithm, env, action_noise=noise, n_steps=3, train_freq=2, **kwargs)
    evaluation = EvalCallback(eval_env, eval_freq=15, n_eval_episodes=1, best_model_save_path=str(tmp_path))
    model.learn(40, [evaluation, CheckpointCallback(10, str(tmp_path))], progress_bar=True)
    assert model._n_updates == 32
    assert all(optimizer.param_groups[0]["lr"] == 0 for optimizer in model._optimizers())
    assert len(list(tmp_path.glob("*.zip"))) == 3
    assert list(tmp_path.glob(f"{algorithm.__name__}_1/events.*"))


@both
@pytest.mark.parametrize("continuous", [True, False])
def test_her_waits_for_its_first_episode(algorithm, continuous, tmp_path):
    env = BitFlippingEnv(12, continuous=continuous, max_steps=6)
    model = tiny(algorithm, env, "MultiInputPolicy", replay_buffer_class=sb3.HerReplayBuffer, learning_starts=0).learn(10)
    assert model._n_updates == 5
    model.save(tmp_path / "her")
    assert env.action_space.contains(algorithm.load(tmp_path / "her").predict(env.reset()[0])[0])


@pytest.mark.parametrize(("value_estimator", "n_weighed"), [("sampler", 7), ("auto", 20)])
def test_sql_logs_its_sampler_and_uses_the_given_kernel(value_estimator, n_weighed):
    shapes = []

    def kernel(fixed, updated):
        shapes.append((fixed.shape, updated.shape))
        return adaptive_rbf_kernel(fixed, updated)

    model = tiny(SQL, kernel=kernel, n_particles=10, update_ratio=0.3, sampler_batch_size=5, value_estimator=value_estimator)
    logged = model.learn(11).logger.name_to_value
    assert shapes == [((5, 7, 1), (5, 3, 1))]
    assert all(logged[f"train/{name}"] > 0 for name in ("entropy", "bandwidth", "particle_spread"))
    assert 1 <= logged["train/effective_sample_size"] <= n_weighed
    assert ("train/sampler_kl" in logged) == (value_estimator == "auto")


@both
def test_the_critic_alone_trains_a_shared_encoder_and_particles_share_its_work(algorithm):
    model = tiny(algorithm, SpacesEnv(IMAGES, box(2)), "CnnPolicy", {"share_features_extractor": True}).learn(10)
    encoder, batch_sizes = model.critic.features_extractor, []
    encoder.register_forward_hook(lambda module, inputs, outputs: batch_sizes.append(len(outputs)))
    assert encoder is model.actor.features_extractor

    batch = model._make_sources()["critic"].draw(8)

    def encoder_changes(update):
        before = encoder.linear[0].bias.clone()
        update()
        return not th.equal(before, encoder.linear[0].bias)

    assert encoder_changes(lambda: take_step(model, "critic", batch))
    assert not encoder_changes(lambda: take_step(model, "actor", batch))
    assert batch_sizes == [8, 8, 8]


@both
def test_evaluating_and_inspecting_leave_a_seeded_run_unchanged(algorithm):
    def inspect_model(local_variables, _):
        local_variables["self"].sample_actions(np.zeros(3, np.float32), 3)
        return True

    evaluation = EvalCallback(make_vec_env("Pendulum-v1"), eval_freq=12, n_eval_episodes=1, deterministic=False, verbose=0)
    runs = [
        tiny(algorithm).learn(20, callback).policy.parameters_to_vector() for callback in (None, evaluation, inspect_model)
    ]
    assert (runs[0] == runs[1]).all() and (runs[0] == runs[2]).all()


def test_inspection_undoes_normalization_also_after_loading(tmp_path):
    env = VecNormalize(make_vec_env("Pendulum-v1"))
    model = tiny(SAC, env, reward_scale=3.0).learn(30)
    obs, actions = np.float32([[0.6, 0.8, 2.0]]), np.float32([[1.0]])
    critic_units = th.cat(model.critic(th.as_tensor(env.normalize_obs(obs)), th.as_tensor(actions / 2))).min().item()
    model.save(tmp_path / "model")
    SAC.load(tmp_path / "model").save(tmp_path / "again")
    for inspected in (model, SAC.load(tmp_path / "again", device="cpu")):
        assert inspected.q_values(obs, actions) == pytest.approx(critic_units * env.ret_rms.var**0.5 / 3, rel=1e-5)
    grid = np.linspace(-2, 2, 4001)[:, None]
    assert np.exp(model.log_prob(obs[0], grid)).mean() * 4 == pytest.approx(1, abs=0.01)


def test_discrete_sql_acts_at_its_learned_temperature_after_loading(tmp_path):
    model = SQL("MlpPolicy", "CartPole-v1", 0.1, 200, policy_kwargs={"net_arch": [8]}, seed=0, device="cpu").learn(110)
    model.save(tmp_path / "model.zip")
    obs = np.ones(4)
    assert SQL.load(tmp_path / "model.zip", device="cpu").log_prob(obs, 0) == model.log_prob(obs, 0)


def test_a_fixed_temperature_can_change_at_load(tmp_path):
    tiny(SQL, "CartPole-v1", ent_coef=0.5).save(tmp_path / "model")
    model, obs = SQL.load(tmp_path / "model", ent_coef=0.1), np.ones(4, np.float32)
    assert np.diff(model.log_prob(obs, [0, 1])) == pytest.approx(np.diff(model.q_values(obs, [0, 1])) / 0.1, rel=1e-4)


def test_action_noise_reaches_the_env_and_the_buffer_but_not_a_constant_axis():
    env = SpacesEnv(box(1), spaces.Box(np.float32([[0, 2]]), np.float32([[10, 2]])))
    model = tiny(SAC, env, action_noise=NormalActionNoise(np.full(2, 9.0), np.zeros(2))).learn(15)
    assert (model.replay_buffer.actions[:15, 0, 0] == 1).all()
    assert (model.replay_buffer.rewards[:15] == 12).all()


@pytest.mark.parametrize(
    ("algorithm", "policy"), [(SQL, "MlpPolicy"), (SAC, "MlpPolicy"), (SAC, "GMMPolicy"), (SAC, "LatentSpacePolicy")]
)
def test_smoothing_correlates_actions_and_keeps_their_law(algorithm, policy):
    env = make_vec_env(lambda: Bandit(flat, box(1), loops=True), 50)
    model = tiny(algorithm, env, policy, action_smoothing=0.8, gradient_steps=0, learning_starts=0, buffer_size=10_000)
    actions = model.learn(10_000).replay_buffer.actions[..., 0]
    quantiles = [np.quantile(draws, [0.1, 0.5, 0.9]) for draws in (actions, model.sample_actions(Bandit.OBS, 10_000))]
    assert quantiles[0] == pytest.approx(quantiles[1], abs=0.08)
    # No function of Gaussian noise is more correlated than the noise itself.
    assert 0.6 < np.corrcoef(actions[1:].ravel(), actions[:-1].ravel())[0, 1] < 0.82


def test_smoothed_noise_has_unit_variance_from_the_start_and_geometric_correlation():
    steps = [None]
    for _ in range(6):
        steps.append(next_noise(steps[-1], (1, 40_000), 0.9))
    noise = np.concatenate(steps[1:])
    assert noise.var(1) == pytest.approx(1, abs=0.03)
    assert np.corrcoef(noise)[0] == pytest.approx(0.9 ** np.arange(6), abs=0.02)


def test_full_smoothing_draws_one_noise_per_episode():
    env = gym.wrappers.TimeLimit(Bandit(flat, box(1), loops=True), 4)
    model = tiny(SAC, env, action_smoothing=1.0, gradient_steps=0, learning_starts=0).learn(12)
    episodes = model.replay_buffer.actions[:12].reshape(3, 4)
    assert (episodes == episodes[:, :1]).all() and len(set(episodes[:, 0])) == 3


def test_the_sampler_sees_relabelled_goals_too():
    """Hindsight replay puts them after the real ones, which are a fifth of a batch."""
    model = tiny(SQL, sampler_batch_size=4).learn(11)
    seen = []
    model.policy.features_for_actor_loss = lambda obs: (seen.append(obs[:, 0].tolist()), (obs, obs))[1]
    take_step(model, "actor", Batch(th.arange(20.0).unsqueeze(1).expand(-1, 3)))
    assert seen == [[0, 5, 10, 15]]


def test_the_target_follows_batch_statistics_after_a_move():
    model = tiny(SAC, reward_scale="auto", policy_kwargs={"batch_norm": True})
    model.policy.to(th.float64).to(th.float32)  # replaces the buffers, as a move to a GPU does
    model.learn(15)
    assert th.equal(model.critic_target.qf0[0].running_var, model.critic.qf0[0].running_var)


def test_borrowed_parameters_leave_a_fixed_temperature_in_force():
    source, model = (tiny(SQL, "CartPole-v1", ent_coef=ent_coef) for ent_coef in (1.0, 0.01))
    with pytest.warns(UserWarning, match="learned at ent_coef=1, but this model keeps its own 0.01"):
        model.set_parameters(source.get_parameters())
    obs, actions = np.zeros(4, np.float32), [0, 1]
    assert np.diff(model.log_prob(obs, actions)) == pytest.approx(np.diff(model.q_values(obs, actions)) / 0.01, rel=1e-3)


def test_actions_beyond_the_bounds_have_no_density():
    log_prob = tiny(SAC).log_prob(np.zeros(3, np.float32), [[-2.5], [-2.0], [0.0], [2.0], [100.0]])
    assert np.isfinite(log_prob).tolist() == [False, True, True, True, False]
