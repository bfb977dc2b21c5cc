"""Stacks of frames, and images that are too small."""

import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

from sb3_maxent import SAC
from sb3_maxent.policies import MaxEntPolicy
from tests.saving.runs import tiny_model
from tests.tasks import SpacesEnv, box

FRAMES = spaces.Box(0, 255, (2, 36, 36, 3), np.uint8)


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
