"""Wrappers, spaces and sizes that users bring work, at the cost that the job needs, or are refused at once."""

import io
import json
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.vec_env import VecExtractDictObs, VecFrameStack, VecNormalize

from sb3_maxent import SAC, SQL, ValueSAC
from sb3_maxent.networks import base_model
from sb3_maxent.networks.actors import categorical
from sb3_maxent.policies import MaxEntPolicy
from tests.saving.runs import run_python, short_pendulum, tiny_model
from tests.tasks import SpacesEnv, box

IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
FRAMES = spaces.Box(0, 255, (2, 36, 36, 3), np.uint8)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="measures and caps memory as Linux does")


def vec_env(space):
    return make_vec_env(lambda: SpacesEnv(space, box(1)), 2, seed=0)


@pytest.mark.parametrize(
    ("space", "policy", "options", "n_stack"),
    [
        (IMAGE, "CnnPolicy", dict(norm_obs=False), 1),
        (IMAGE, "CnnPolicy", dict(norm_obs=False), 2),
        (spaces.Discrete(5), "MlpPolicy", dict(norm_obs=False), 1),
        (spaces.Dict(camera=IMAGE, joints=box(2)), "MultiInputPolicy", dict(norm_obs_keys=["joints"]), 1),
    ],
)
def test_replay_holds_under_vec_normalize_what_it_holds_without(space, policy, options, n_stack):
    envs = VecNormalize(vec_env(space), **options), vec_env(space)
    stacked = [VecFrameStack(env, n_stack) if n_stack > 1 else env for env in envs]
    normalized, plain = (tiny_model(env, policy=policy, buffer_size=20).learn(18).replay_buffer for env in stacked)
    for name in ("observations", "next_observations"):
        th.testing.assert_close(getattr(normalized, name), getattr(plain, name))
    assert (normalized.rewards[:8] == plain.rewards[:8]).all()


def test_frames_that_are_stacked_above_vec_normalize_are_stored_raw_and_sampled_as_seen():
    model = tiny_model(VecFrameStack(VecNormalize(vec_env(box(2))), 3)).learn(18)
    plain = tiny_model(VecFrameStack(vec_env(box(2)), 3)).learn(18)
    # From the third step on, a stack has no padding. The seventh step ends the episode.
    assert model.replay_buffer.next_observations[1:7] == pytest.approx(plain.replay_buffer.next_observations[1:7], abs=1e-5)
    assert model.replay_buffer.observations[7, :, -2:] == pytest.approx(plain.replay_buffer.observations[7, :, -2:])
    assert model.owners.collector.normalized(model.replay_buffer.observations[7])[:, :4] == pytest.approx(0, abs=0.3)
    newest = model._make_sources()["critic"].draw(200).next_observations.numpy()
    assert np.abs(newest - model._last_obs[0])[:, -2:].max(1).min() < 1e-5
    model.save(file := io.BytesIO())
    raw = model.owners.collector.raw_obs
    assert SAC.load(file).q_values(raw, [[0], [0]]) == pytest.approx(model.q_values(raw, [[0], [0]]))


def test_an_impossible_order_of_wrappers_is_refused():
    with pytest.raises(ValueError, match=r"Put VecNormalize outermost: VecNormalize\(VecExtractDictObs"):
        tiny_model(VecExtractDictObs(VecNormalize(vec_env(spaces.Dict(joints=box(2)))), "joints"))


@pytest.mark.parametrize("in_dict", [False, True])
def test_stacked_colour_frames_become_channels(in_dict):
    space, policy = (spaces.Dict(camera=FRAMES, joints=box(2)), "MultiInputPolicy") if in_dict else (FRAMES, "CnnPolicy")
    model, seen, obs = tiny_model(SpacesEnv(space, box(1)), policy=policy, buffer_size=20).learn(17), [], space.sample()
    model.save(file := io.BytesIO())
    model = SAC.load(file)
    first = next(layer for layer in model.actor.modules() if isinstance(layer, th.nn.Conv2d))
    first.register_forward_hook(lambda _layer, inputs, _outputs: seen.append(inputs[0][0].numpy()))
    model.predict(obs)
    frames = obs["camera"] if in_dict else obs
    assert seen[0][3:] == pytest.approx(frames[1].transpose(2, 0, 1) / 255) and len(seen[0]) == 6


def test_a_model_that_flattened_its_frames_still_opens():
    env = SpacesEnv(spaces.Dict(camera=FRAMES), box(1))
    kwargs = dict(net_arch=[2], features_extractor_class=CombinedExtractor)
    model = tiny_model(env, policy="MultiInputPolicy", buffer_size=1, policy_kwargs=kwargs)
    del model.policy_kwargs["features_extractor_class"]
    model.save(file := io.BytesIO())
    assert SAC.load(file).actor.features_dim == np.prod(FRAMES.shape)


def test_a_policy_class_of_the_users_keeps_its_encoder_for_frames():
    class Flat(MaxEntPolicy):
        default_extractor = FlattenExtractor

    assert type(tiny_model(SpacesEnv(FRAMES, box(1)), policy=Flat, buffer_size=1).actor.features_extractor) is FlattenExtractor


def test_a_small_image_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match=r"too small.*36x36.*MlpPolicy"):
        tiny_model(SpacesEnv(spaces.Box(0, 255, (7, 7, 3), np.uint8), box(1)), policy="CnnPolicy")


@pytest.mark.parametrize(
    ("algorithm", "networks"), [(SAC, {}), (SQL, dict(dueling=True)), (ValueSAC, {}), (SAC, dict(batch_norm=True))]
)
def test_many_discrete_actions_update_as_few_do(algorithm, networks, monkeypatch):
    def gradients():
        env, policy_kwargs = SpacesEnv(box(2), spaces.Discrete(5)), dict(net_arch=[8], **networks)
        model = tiny_model(env, algorithm, policy_kwargs=policy_kwargs).learn(17)
        return [weight.grad for network in model.policy.trained for weight in network.parameters()]

    few = gradients()
    monkeypatch.setattr(categorical, "MOST_JOINT_ACTIONS", 2)
    th.testing.assert_close(gradients(), few)


@pytest.mark.parametrize("space", [box(3), spaces.Discrete(4), spaces.Dict(a=box(1), b=spaces.MultiBinary(2))])
def test_chunks_give_what_one_batch_gives(space, monkeypatch):
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    model = tiny_model(SpacesEnv(space, spaces.Discrete(3)), policy=policy)
    obs, actions = gym.vector.utils.batch_space(space, 7).sample(), np.arange(35).reshape(7, 5) % 3

    def results():
        greedy, _ = model.predict(obs, deterministic=True)
        shape = model.sample_actions(obs, 2).shape
        return greedy, model.q_values(obs, actions), model.log_prob(obs, actions), model.soft_value(obs), shape

    whole = results()
    monkeypatch.setattr(base_model, "NUMBERS_AT_ONCE", 800)
    th.testing.assert_close(results(), whole)


def test_a_single_observation_is_not_taken_for_a_batch(monkeypatch):
    monkeypatch.setattr(base_model, "NUMBERS_AT_ONCE", 1)
    model = tiny_model(short_pendulum())
    assert model.predict(np.zeros(3))[0].shape == (1,) and model.soft_value(np.zeros(3)).shape == ()


CAPPED = """
import json, resource, time
import numpy as np, psutil, torch._dynamo
from gymnasium import spaces
from sb3_maxent import *
from tests.tasks import SpacesEnv, box

def capped(megabytes):
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + megabytes * 2**20, -1))

def make(algorithm=SQL, actions=box(2), policy="MlpPolicy", **kwargs):
    return algorithm(policy, SpacesEnv(box(3), actions), buffer_size=20, device="cpu", **kwargs)
"""
HUGE = {
    "n_critics": "policy_kwargs=dict(n_critics=10**6)",
    "layer size in net_arch": "policy_kwargs=dict(net_arch=[10**7])",
    "layers in net_arch": "policy_kwargs=dict(net_arch=[8] * 10**6)",
    "hidden weights": "policy_kwargs=dict(net_arch=[50_000] * 2)",
    "n_atoms": "SAC, reward_scale='auto', policy_kwargs=dict(n_atoms=10**8)",
    "n_components": "SAC, policy='GMMPolicy', policy_kwargs=dict(n_components=10**8)",
    "n_couplings": "SAC, policy='LatentSpacePolicy', policy_kwargs=dict(n_couplings=10**6)",
    "n_particles": "n_particles=10**6",
    "n_value_samples": "n_value_samples=10**9",
    "batch_size": "batch_size=10**9",
    "n_steps": "n_steps=10**9",
    "n_skills": "DIAYN, n_skills=10**9",
    "action space": "actions=spaces.Discrete(10**9)",
}


@on_linux
def test_sizes_past_the_limits_are_refused_within_a_second():
    script = f"""
capped(500)
for arguments in {list(HUGE.values())}:
    start = time.process_time()
    try:
        eval(f"make({{arguments}})")
    except ValueError as error:
        print(json.dumps([str(error), time.process_time() - start]))
"""
    for name, line in zip(HUGE, run_python("-c", CAPPED + script).splitlines(), strict=True):
        message, seconds = json.loads(line)
        assert name in message and seconds < 1


@on_linux
@pytest.mark.slow
def test_many_observations_and_many_actions_fit_in_500_megabytes():
    script = """
obs, model = np.zeros((100_000, 3), np.float32), make()
discrete = make(SAC, spaces.Discrete(20_000), policy_kwargs=dict(net_arch=[8]))
discrete.learn(10)
capped(500)
discrete.train(1, 256)
print(len(model.predict(obs)[0]), len(model.predict(obs, deterministic=True)[0]), len(model.soft_value(obs, 2)))
print(len(model.q_values(obs, obs[:, :2])), len(model.sample_actions(obs[:20_000], 2)), len(discrete.predict(obs[:5000])[0]))
"""
    assert run_python("-c", CAPPED + script).split() == ["100000"] * 4 + ["20000", "5000"]
