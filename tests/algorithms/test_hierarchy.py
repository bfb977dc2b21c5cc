import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import stats
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_maxent import SAC, SQL, HierarchicalSAC, ValueSAC
from sb3_maxent.learning.batch import Batch
from sb3_maxent.networks.actors.upper import LATENT_SCALE
from sb3_maxent.saving.plain_data import fingerprint
from tests.oracles.fitting import take_step
from tests.saving.runs import tiny_model
from tests.tasks import Bandit, SpacesEnv, box

OPEN, MAZE = "MaxEnt/MultiDirectionPoint-v0", "MaxEnt/CrossMazePoint-v0"
each_top = pytest.mark.parametrize("policy", ["MlpPolicy", "LatentSpacePolicy"])


def shaken(model):
    """Random weights stand in for training: they make every level far from the identity."""
    for weight in model.actor.parameters():
        weight.detach().add_(0.1 * th.randn_like(weight))
    return model


def bottom(env=OPEN, **kwargs):
    return shaken(tiny_model(env, policy="LatentSpacePolicy", **kwargs))


def stacked(lower, env=MAZE, **kwargs):
    return tiny_model(env, HierarchicalSAC, lower_level=lower, **kwargs)


class Counter(gym.Env):
    """Observes the step's number, which is also its reward, and terminates after ``length`` steps."""

    def __init__(self, length):
        self.length, self.observation_space, self.action_space = length, box(1, np.inf), box(2)
        self.actions = []

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        self.actions.append(action)
        return np.full(1, self.steps, np.float32), float(self.steps), self.steps == self.length, False, {}


@each_top
def test_untrained_level_reproduces_the_level_below(policy):
    lower = bottom()
    first = stacked(lower, policy=policy)
    obs = np.array([0.3, -0.2, 5.0, 1.0])
    actions = lower.sample_actions(obs[:2], 4000)
    np.testing.assert_allclose(first.log_prob(obs, actions[:200]), lower.log_prob(obs[:2], actions[:200]), atol=5e-3)
    for axis in range(2):
        assert stats.ks_2samp(first.sample_actions(obs, 4000)[:, axis], actions[:, axis]).pvalue > 1e-3

    second = stacked(shaken(first), policy=policy)
    actions = first.sample_actions(obs, 200)
    np.testing.assert_allclose(second.log_prob(obs, actions), first.log_prob(obs, actions), atol=5e-3)
    assert not np.allclose(first.log_prob(obs, actions), lower.log_prob(obs[:2], actions), atol=0.05)


@each_top
def test_entropy_is_minus_the_kl_from_the_level_below(policy):
    lower = bottom()
    model, obs = shaken(stacked(lower, policy=policy)), np.array([0.3, -0.2, 5.0, 1.0], np.float32)
    actions = model.sample_actions(obs, 20_000)
    divergence = np.mean(model.log_prob(obs, actions) - lower.log_prob(obs[:2], actions))
    assert divergence > 0.1
    assert -model.actor.sample(th.tensor(obs[None]), 20_000).entropy().item() == pytest.approx(divergence, rel=0.1)


def test_update_finds_the_posterior_under_the_normal_prior():
    """For Q = -k (h - m)² / 2 the optimum has precision 1 + k / α and mean m k / (α + k)."""
    k, m, alpha = 3.0, 1.5, 1.0
    env = Bandit(lambda actions: 0.0, box(1))
    model = stacked(bottom(env), env, learning_rate=0.01, ent_coef=alpha)
    model._actor_q = lambda _, choices: -k * (LATENT_SCALE * choices.atanh().squeeze(-1) - m) ** 2 / 2
    for _ in range(300):
        take_step(model, "actor", Batch(th.ones(512, 1)))
    latents = LATENT_SCALE * model.actor.draw(th.ones(1, 1), 20_000).pre_squash.detach()
    assert latents.mean().item() == pytest.approx(m * k / (alpha + k), abs=0.05)
    assert latents.std().item() == pytest.approx((1 + k / alpha) ** -0.5, abs=0.03)


def test_q_values_are_those_of_the_latent_behind_each_action():
    model, obs = shaken(stacked(bottom())), np.array([[0.3, -0.2, 5.0, 1.0]], np.float32)
    choice = th.tensor(model.policy.predict(obs, deterministic=True)[0])
    expected = min(q.item() for q in model.critic(th.tensor(obs), choice))
    assert model.q_values(obs, model.predict(obs, deterministic=True)[0]).item() == pytest.approx(expected, abs=1e-4)


def test_lower_level_sees_its_own_entries_through_its_frozen_normalization():
    lower = bottom(VecNormalize(make_vec_env(OPEN))).learn(40)
    model, obs = stacked(lower), np.array([0.3, -0.2, 5.0, 1.0], np.float32)
    expected = lower.policy.decode(lower.env.normalize_obs(obs[:2]), np.zeros(2))
    assert not np.allclose(expected, lower.policy.decode(obs[:2], np.zeros(2)), atol=1e-3)
    lower.learn(40)
    np.testing.assert_allclose(model.predict(obs, deterministic=True)[0], expected, atol=1e-5)


@pytest.mark.parametrize("part", [spaces.Dict(observation=box(2), mode=spaces.Discrete(3)), box(2)])
def test_lower_level_takes_its_keys_from_a_dict(part):
    whole = spaces.Dict(observation=box(3), mode=spaces.Discrete(3), goal=box(1))
    action_space = spaces.Box(np.float32([[0, 2], [-5, 1]]), np.float32([[1, 2], [100, 3]]))
    lower = bottom(SpacesEnv(part, action_space))
    model, obs = stacked(lower, SpacesEnv(whole, action_space), policy="MultiInputPolicy", latent_hold=2), whole.sample()
    seen = (
        {"observation": obs["observation"][:2], "mode": obs["mode"]}
        if isinstance(part, spaces.Dict)
        else obs["observation"][:2]
    )
    np.testing.assert_allclose(model.predict(obs, deterministic=True)[0], lower.policy.decode(seen, np.zeros(3)), atol=1e-4)
    assert model.learn(30)._n_updates > 0


@each_top
def test_frozen_weights_never_change(policy):
    lower = bottom()
    first = stacked(lower, policy=policy).learn(30)
    second = stacked(first, policy=policy, latent_hold=2)
    before = [fingerprint(dict(network.state_dict())) for network in (lower.actor, first.actor, second.actor)]
    second.learn(60)
    for networks in ((lower.actor, first.actor), [level.actor for level in second.lower_levels.levels]):
        assert [fingerprint(dict(network.state_dict())) for network in networks] == before[:2]
    assert fingerprint(dict(second.actor.state_dict())) != before[2]


def test_holds_become_transitions_with_summed_rewards_in_each_envs_own_rhythm():
    env = DummyVecEnv([lambda: Counter(4), lambda: gym.wrappers.TimeLimit(Counter(100), 5)])
    model = stacked(bottom(Counter(4)), env, latent_hold=3, learning_starts=0).learn(24)
    buffer = model.replay_buffer
    assert buffer.size() == 4
    assert buffer.observations[:4, :, 0].T.tolist() == [[0, 3, 0, 3], [0, 3, 0, 3]]
    assert buffer.next_observations[:4, :, 0].T.tolist() == [[3, 4, 3, 4], [3, 5, 3, 5]]
    assert buffer.rewards[:4].T.tolist() == [[6, 4, 6, 4], [6, 9, 6, 9]]
    assert buffer.dones[:4].T.tolist() == [[0, 1, 0, 1], [0, 1, 0, 1]]
    assert buffer.timeouts[:4].T.tolist() == [[0, 0, 0, 0], [0, 1, 0, 1]]
    assert (model.num_timesteps, model._n_updates) == (24, 4)


def latents_behind(lower, env):
    steps = np.arange(len(env.actions), dtype=np.float32)[:, None] % env.length
    return lower.policy.encode(steps, np.array(env.actions))


def changes(latents):
    return (np.flatnonzero(np.abs(np.diff(latents, axis=0)).max(1) > 5e-3) + 1).tolist()


def test_training_executes_the_stored_latent_throughout_its_hold():
    lower, env = bottom(Counter(4)), Counter(4)
    model = stacked(lower, env, latent_hold=3).learn(12)
    latents = latents_behind(lower, env)
    assert changes(latents) == [3, 4, 7, 8, 11]
    stored = LATENT_SCALE * np.arctanh(model.replay_buffer.actions[:6, 0])
    np.testing.assert_allclose(stored, latents[[0, 3, 4, 7, 8, 11]], atol=5e-3)


def test_noise_can_last_an_episode():
    lower, env = bottom(Counter(4)), Counter(4)
    stacked(lower, env, action_smoothing=1.0).learn(12)
    assert changes(latents_behind(lower, env)) == [4, 8]


def test_predict_honours_nested_holds_and_episode_starts():
    lower, env = bottom(Counter(7)), Counter(7)
    first = stacked(lower, Counter(7), latent_hold=2)
    # An untrained level passes its latent on, so changes come from the top alone.
    evaluate_policy(stacked(first, Counter(7), latent_hold=3), env, 2, deterministic=False, warn=False)
    assert changes(latents_behind(lower, env)) == [6, 7, 13]
    env = Counter(7)
    evaluate_policy(stacked(shaken(first), Counter(7), latent_hold=3), env, 1, deterministic=False, warn=False)
    assert changes(latents_behind(lower, env)) == [2, 4, 6]


@pytest.mark.parametrize("algorithm", [SAC, SQL, ValueSAC])
def test_one_file_holds_all_levels(algorithm, tmp_path):
    bottom(VecNormalize(make_vec_env(OPEN)), algorithm=algorithm).learn(30).save(tmp_path / "low level")
    stacked(tmp_path / "low level", latent_hold=2).learn(40).save_checkpoint(tmp_path / "middle")
    model = stacked(str(tmp_path / "middle"), gym.make(MAZE, goal="random"), policy="LatentSpacePolicy").learn(40)
    model.save(tmp_path / "all")
    (tmp_path / "low level.zip").unlink()
    (tmp_path / "middle").rename(tmp_path / "gone")
    obs = np.random.default_rng(0).normal(size=(5, 6))
    loaded = HierarchicalSAC.load(tmp_path / "all")
    np.testing.assert_array_equal(loaded.predict(obs, deterministic=True)[0], model.predict(obs, deterministic=True)[0])
    assert loaded.lower_levels.periods == [2, 2]


def test_rewards_may_be_normalized_but_not_observations():
    model = stacked(bottom(), VecNormalize(make_vec_env(MAZE), norm_obs=False), latent_hold=2).learn(30)
    assert model._n_updates > 0
    for use in (model.set_env, lambda env: stacked(bottom(), env)):
        with pytest.raises(ValueError, match="norm_obs=False"):
            use(VecNormalize(make_vec_env(MAZE)))


def goal_env():
    return BitFlippingEnv(4, continuous=True, max_steps=4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: stacked(None), "lower_level must be"),
        (lambda: stacked("nowhere.zip"), "nowhere.zip does not exist"),
        (lambda: stacked(tiny_model(OPEN)), "GaussianActor. Train it with LatentSpacePolicy"),
        (lambda: stacked(bottom(MAZE), OPEN), "not a part of"),
        (lambda: stacked(bottom(), "Pendulum-v1"), "must agree"),
        (lambda: stacked(bottom(), policy="GMMPolicy"), "invertible"),
        (lambda: stacked(bottom(), use_sde=True), "gSDE"),
        (lambda: stacked(bottom(), latent_hold=0), "latent_hold"),
        (lambda: stacked(bottom(), target_entropy=0.5), "KL divergence"),
        (
            lambda: stacked(
                bottom(goal_env()), goal_env(), policy="MultiInputPolicy", latent_hold=2, replay_buffer_class=HerReplayBuffer
            ),
            "Hindsight",
        ),
        (
            lambda: stacked(bottom(goal_env()), goal_env(), policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer),
            "observes the goal",
        ),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()
