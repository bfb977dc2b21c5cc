import math
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_maxent import DIAYN, SAC, SQL, HierarchicalSAC
from sb3_maxent.plots import model_env
from sb3_maxent.plots.episode import estimate_entropy
from sb3_maxent.plots.video import record_video
from tests.plots.filming import SMALL, Counter, read_video

HEADLESS = {name: value for name, value in os.environ.items() if not name.endswith(("DISPLAY", "_GL", "_PLATFORM", "DRIVER"))}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("path", "env_fps", "steps", "fps"), [("new/a b.mp4", 10, range(6), 10), ("-fast.GIF", 100, [0, 2, 4, 5], 50)]
)
def test_a_video_shows_the_states_in_real_time_over_growing_curves(path, env_fps, steps, fps):
    record_video(SQL("MlpPolicy", Counter(), **SMALL), Counter(fps=env_fps), path)
    frames, rate = read_video(path)
    assert rate == fps
    np.testing.assert_allclose(frames[:, 100, 240].mean(-1), 40 * np.array(steps), atol=4)
    for color in [(0, 158, 115), (0, 114, 178), (213, 94, 0)]:
        bold_pixels = (np.abs(frames[:, -300:].astype(int) - color).max(-1) < 70).sum((1, 2))
        assert bold_pixels[-1] > bold_pixels[0] + 100


def test_the_curves_belong_to_the_raw_states_of_a_normalized_model():
    env = VecNormalize(make_vec_env(Counter))
    model = SAC("MlpPolicy", env, ent_coef=1e-6, **SMALL).learn(10)
    # Q does not depend on the action, so V = Q.
    for network in model.critic.q_networks:
        network[0].weight.detach()[:, -1] = 0
    count = env.obs_rms.count
    episode = record_video(model, env, "video.gif", n_timesteps=4)

    states = Counter.OBSERVATIONS[:4]
    actions, _ = model.predict(env.normalize_obs(states), deterministic=True)
    np.testing.assert_allclose(episode.rewards, actions[:, 0], atol=1e-5)
    np.testing.assert_allclose(episode.soft_values, model.q_values(states, actions), atol=1e-4)
    assert not episode.is_complete and env.obs_rms.count == count


@pytest.mark.parametrize(("algorithm", "mean"), [(SAC, 0.0), (SQL, 0.0), (SAC, 20.0)], ids=["density", "none", "saturated"])
def test_the_entropy_of_a_narrow_gaussian(algorithm, mean):
    model = algorithm("MlpPolicy", Counter(action_space=spaces.Box(np.float32([0, 1]), np.float32([50, 1]))), **SMALL)
    if algorithm is SQL:
        model = SQL("MlpPolicy", model.get_env(), value_estimator="sampler", **SMALL)
    head = [model.actor.mu, model.actor.log_std] if algorithm is SAC else [model.actor.network[-1]]
    for layer, bias in zip(head, th.tensor([mean, -3.0]).chunk(len(head)), strict=True):
        layer.weight.detach().zero_()
        layer.bias.detach().copy_(bias)
    entropy = np.mean([estimate_entropy(model, Counter.OBSERVATIONS[:1]) for _ in range(8)])
    assert entropy < -10 if mean else entropy == pytest.approx(0.5 * math.log(2 * math.pi * math.e) - 3, abs=0.1)


def test_the_entropy_of_discrete_actions():
    model, probabilities = SAC("MlpPolicy", Counter(action_space=spaces.Discrete(3)), **SMALL), th.tensor([0.5, 0.25, 0.25])
    model.actor.network[-1].weight.detach().zero_()
    model.actor.network.output_bias.copy_(probabilities.log())
    assert estimate_entropy(model, Counter.OBSERVATIONS[:1]) == pytest.approx(1.5 * math.log(2), abs=0.07)


def test_a_hierarchy_holds_its_latents():
    lower = SAC("LatentSpacePolicy", Counter(), **SMALL)
    model = HierarchicalSAC("MlpPolicy", Counter(), lower_level=lower, latent_hold=3, **SMALL)
    model.actor.mu.weight.detach().normal_(std=0.05)
    total = sum(record_video(model, Counter(), "video.gif").rewards)
    assert total == pytest.approx(evaluate_policy(model, Counter(), 1, warn=False)[0], abs=1e-5)
    assert total != pytest.approx(model.predict(Counter.OBSERVATIONS[:5], deterministic=True)[0].sum(), abs=1e-3)


def test_actions_and_values_are_those_of_the_skill_shown():
    model = DIAYN("MlpPolicy", Counter(), n_skills=3, **SMALL)
    default, chosen = (record_video(model, Counter(), "video.gif", n_timesteps=1, skill=skill) for skill in (None, 2))
    assert model.skill is None
    model.skill = 2
    assert record_video(model, Counter(), "video.gif", n_timesteps=1) == chosen
    assert chosen.rewards[0] == model.predict(Counter.OBSERVATIONS[0], deterministic=True)[0] != default.rewards[0]
    assert chosen.soft_values != default.soft_values


def test_the_seed_decides_a_stochastic_episode():
    model = SQL("MlpPolicy", Counter(), **SMALL)
    first, other, again = (record_video(model, Counter(), "a.gif", False, seed, n_timesteps=1) for seed in (0, 1, 0))
    assert first == again and first.rewards != other.rewards


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(path="video.avi"), "ends in .mp4 or .gif"),
        (dict(env=Counter(render_mode=None)), "render_mode='rgb_array'"),
        (dict(env="Pendulum-v1"), "wrappers that it was trained with"),
        (dict(env=make_vec_env(Counter, 2)), "one environment"),
        (dict(env=VecFrameStack(VecNormalize(make_vec_env(Counter)), 1)), "Leave VecNormalize out"),
        (dict(skill=1), "Only a DIAYN"),
        (dict(n_timesteps=0), "n_timesteps must be"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        record_video(SAC("MlpPolicy", Counter(), **SMALL), **{"env": Counter(), "path": "video.mp4", **changes})
    assert not os.listdir()


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems always have a display")
@pytest.mark.parametrize(
    ("variables", "working", "outcome"),
    [
        ({}, ["glfw", "egl", "osmesa"], "egl"),
        ({"DISPLAY": ":0"}, ["glfw", "egl"], "glfw"),
        ({"DISPLAY": ":0"}, ["osmesa"], "osmesa"),
        ({"MUJOCO_GL": "OSMesa"}, ["egl", "osmesa"], "osmesa"),
        ({"MUJOCO_GL": "egl"}, ["osmesa"], "Unset it"),
        ({}, [], "apt install libosmesa6"),
    ],
)
def test_the_choice_of_backend(variables, working, outcome, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(variables))
    monkeypatch.setattr(model_env, "_renders", working.__contains__)
    (env := Counter()).mujoco_renderer = None
    if outcome in working:
        model_env.prepare_rendering(env)
        assert os.environ["MUJOCO_GL"] == outcome
    else:
        with pytest.raises(ValueError, match=outcome):
            model_env.prepare_rendering(env)


WITHOUT_A_DISPLAY = """
import gc, os, signal
import gymnasium as gym
from sb3_maxent import SAC
from sb3_maxent.callbacks import VideoCallback
from sb3_maxent.plots.video import record_video

def make():
    return gym.make("InvertedPendulum-v5", render_mode="rgb_array", width=36, height=36)

def seen_in_training(callback):
    model = SAC("CnnPolicy", pixels, buffer_size=8, seed=0, policy_kwargs=dict(net_arch=[8])).learn(3, callback)
    del callback
    gc.collect()
    return model.learn(1, reset_num_timesteps=False).replay_buffer.next_observations

env = make()
record_video(SAC("MlpPolicy", env, buffer_size=4), env, "mujoco.mp4", n_timesteps=1)
pixels = gym.wrappers.AddRenderObservation(make())
assert (seen_in_training(None) == seen_in_training(VideoCallback(2, n_timesteps=1))).all()

pendulum = gym.make("Pendulum-v1", render_mode="rgb_array")
record_video(SAC("MlpPolicy", pendulum, buffer_size=4), pendulum, "pygame.mp4", n_timesteps=1)
os.kill(os.getpid(), signal.SIGTERM)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Other systems always have a display")
def test_mujoco_and_pygame_without_a_display_leave_pixels_and_signals_alone():
    result = subprocess.run([sys.executable, "-c", WITHOUT_A_DISPLAY], env=HEADLESS, capture_output=True, text=True)
    if "without EGL or OSMesa" in result.stderr:
        pytest.skip("Neither EGL nor OSMesa is installed")
    assert result.returncode == -signal.SIGTERM, result.stderr
    for path in ("mujoco.mp4", "pygame.mp4"):
        assert read_video(path)[0][:, :480].std() > 5
