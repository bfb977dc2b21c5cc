"""Videos and plots of models with a memory, action masks or structured actions."""

import math

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from matplotlib.figure import Figure
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import SAC, SQL
from sb3_maxent.callbacks import MultiGoalCallback, VideoCallback
from sb3_maxent.envs.multigoal import MultiGoalEnv
from sb3_maxent.masks import masks_from
from sb3_maxent.networks.actors import ContinuousActor
from sb3_maxent.plots import plot_multigoal, plot_q_function
from sb3_maxent.plots.entropy import estimate_entropy
from sb3_maxent.plots.episode import film_episode
from sb3_maxent.plots.multigoal import run_rollouts
from sb3_maxent.plots.video import opened_env, record_video
from tests.masked_task import MaskedEnv
from tests.tasks import box

pytestmark = pytest.mark.filterwarnings("error:This model obeys action masks")

HYBRID = spaces.Dict(arm=box(1, 5.0), grip=spaces.Discrete(3))
WITH_MASK = spaces.Dict(action_mask=spaces.MultiBinary(3), sensors=box(2))


def make(algorithm, policy, env, policy_kwargs=(), **kwargs):
    sizes = dict(learning_starts=8, batch_size=4, buffer_size=50, policy_kwargs=dict(policy_kwargs, net_arch=[8]))
    return algorithm(policy, env, seed=0, device="cpu", **sizes, **kwargs)


@pytest.mark.parametrize(
    ("algorithm", "policy", "observation_space", "action_space", "kwargs"),
    [
        (SAC, "MlpLstmPolicy", box(2), HYBRID, {}),
        (SAC, "GMMPolicy", WITH_MASK, HYBRID, dict(policy_kwargs=dict(lstm_hidden_size=4))),
        (SAC, "LatentSpacePolicy", box(2), HYBRID, {}),
        (SAC, "MlpLstmPolicy", box(2), spaces.Tuple([box(1), box(2)]), {}),
        (SAC, "MlpPolicy", box(2), spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]), {}),
        (SQL, "MlpLstmPolicy", box(2), HYBRID, {}),
        (SQL, "MlpLstmPolicy", box(2), HYBRID, dict(value_estimator="sampler")),
        (SQL, "MlpLstmPolicy", box(2), spaces.Discrete(4), {}),
    ],
    ids=["gaussian", "mixture", "flow", "boxes", "categorical", "particles", "implicit", "boltzmann"],
)
def test_the_curves_follow_the_episodes_memory_and_masks(algorithm, policy, observation_space, action_space, kwargs):
    masked = action_space != spaces.Tuple([box(1), box(2)])
    keys = ["sensors"] if observation_space is WITH_MASK else None
    training_env = VecNormalize(make_vec_env(lambda: MaskedEnv(observation_space, action_space, masked)), norm_obs_keys=keys)
    model = make(algorithm, policy, training_env, action_masking=masked, **kwargs).learn(8)
    with opened_env(env := MaskedEnv(observation_space, action_space, masked), model) as venv:
        episode, _ = film_episode(model, venv, deterministic=False, seed=3, n_steps=4)

    state = None
    for (obs, masks, action), value, entropy in zip(env.steps, episode.soft_values, episode.entropies, strict=True):
        env.action_masks = lambda masks=masks: masks
        batch = {key: part[None] for key, part in obs.items()} if isinstance(obs, dict) else obs[None]
        with model.owners.controller.seeded(3), masks_from(env):
            assert model.soft_value(obs, state=state) == pytest.approx(value, abs=1e-6)
            assert estimate_entropy(model, batch, state) == pytest.approx(entropy, abs=1e-6)
        if model.policy.is_recurrent:
            state = model.remember(obs, action, state=state, action_masks=masks)


@pytest.mark.parametrize("kind", ["density", "none", "resampled"])
def test_the_entropy_of_a_hybrid_action(kind, monkeypatch):
    """One choice is forbidden, and the others have the odds 3:1. Their continuous parts have the deviations e⁻³ and e⁻⁵."""
    env, kwargs = MaskedEnv(box(2), HYBRID), dict(value_estimator="sampler") if kind == "none" else {}
    model = make(SAC if kind == "density" else SQL, "MlpPolicy", env, action_masking=True, **kwargs)
    model.actor.network[-1].weight.detach().zero_()
    model.actor.network.output_bias.copy_(th.tensor([3.0, 1.0, 9.0]).log())
    env.action_masks = lambda: np.array([True, True, False])

    def transform(features, noise):
        log_std, noise = -3 - 2 * features[:, None, -2:-1], noise[..., :1]
        log_prob = (-0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)
        return log_std.exp() * noise, log_prob if kind == "density" else None

    actor = model.actor.continuous
    monkeypatch.setattr(actor, "transform", transform)
    monkeypatch.setattr(type(actor), "draw", ContinuousActor.draw)
    monkeypatch.setattr(actor, "resample", lambda features, q: actor.explore(features), raising=False)
    with masks_from(env):
        entropy = np.mean([estimate_entropy(model, np.zeros((1, 2), np.float32)) for _ in range(8)])
    of_choices = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    assert entropy == pytest.approx(of_choices + 0.5 * math.log(2 * math.pi * math.e) - 3.5, abs=0.1)


@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_the_callback_leaves_training_on_the_gripper_alone(algorithm, tmp_path):
    def weights(callback):
        env = VecNormalize(make_vec_env("MaxEnt/Gripper-v0", 2))
        hidden = dict(critic_only_keys=["simulator"]) if algorithm is SAC else {}
        model = make(algorithm, "MultiInputLstmPolicy", env, hidden, action_masking=True, action_smoothing=0.5)
        return model.learn(16, callback).policy.parameters_to_vector()

    callback = VideoCallback(12, tmp_path, video_format="gif", deterministic=False, n_timesteps=2)
    np.testing.assert_array_equal(weights(callback), weights(None))
    assert [path.name for path in tmp_path.iterdir()] == ["video_seed0_12.gif"]


def test_a_masked_model_is_not_filmed_without_masks(tmp_path):
    model = make(SAC, "MlpPolicy", MaskedEnv(box(2), HYBRID), action_masking=True)
    with pytest.raises(ValueError, match="lacks the method action_masks"):
        record_video(model, MaskedEnv(box(2), HYBRID, masked=False), tmp_path / "video.gif")


def test_multigoal_rollouts_use_the_memory():
    model = make(SAC, "MlpLstmPolicy", "MaxEnt/MultiGoal-v0")
    model.actor.log_std.bias.detach().fill_(-30)
    ((path, _),), env, state = run_rollouts(model, 1, seed=0), MultiGoalEnv(), None
    obs, _ = env.reset(seed=0)
    for position in path[1:6]:
        action, state = model.predict(obs, state, deterministic=True)
        obs, *_ = env.step(action)
        np.testing.assert_allclose(obs, position, atol=1e-5)


def test_pictures_that_would_be_wrong_are_refused():
    recurrent = make(SAC, "MlpLstmPolicy", "MaxEnt/MultiGoal-v0")
    with pytest.raises(ValueError, match="depends on the episode so far"):
        plot_multigoal(recurrent, n_rollouts=1)
    with pytest.raises(ValueError, match="depends on the episode so far"):
        recurrent.learn(1, MultiGoalCallback())
    for space in (HYBRID, spaces.MultiDiscrete([2, 2])):
        model = make(SAC, "MlpPolicy", MaskedEnv(box(2), space), action_masking=True)
        with pytest.raises(ValueError, match="Use a model trained on MaxEnt/MultiGoal-v0"):
            plot_multigoal(model)
        with pytest.raises(ValueError, match="Box of two actions"):
            plot_q_function(Figure().subplots(), model, [0, 0])


def test_the_q_function_of_an_observation_with_a_critic_only_key():
    env = MaskedEnv(spaces.Dict(sensors=box(2), simulator=box(1)), box(2), masked=False)
    model = make(SAC, "MultiInputPolicy", env, dict(critic_only_keys=["simulator"]))
    contours = plot_q_function(Figure().subplots(), model, obs := env.reset()[0])
    assert contours.zmin < model.q_values(obs, np.zeros(2)) < contours.zmax
