"""DrQ's random shifts, alone and in a model's batches."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_maxent import DIAYN, SAC, SQL
from sb3_maxent.buffers.shifts import random_shift
from sb3_maxent.networks.actors import FlowActor, ImplicitActor, MixtureActor
from sb3_maxent.observations import Windowed, map_parts, parts
from tests.saving.runs import tiny_model
from tests.tasks import SpacesEnv, box


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


class Dots(SpacesEnv):
    """Every image is dark but for the pixel at row and column 5, in all of its channels and frames."""

    def _dotted(self, obs, *others):
        def dot(part):
            if part.ndim < 3:
                return part
            lit = np.zeros_like(part)
            lit[(..., 5, 5) if part.shape[-1] > 3 else (..., 5, 5, slice(None))] = 255
            return lit

        return map_parts(dot, obs), *others

    def reset(self, **kwargs):
        return self._dotted(*super().reset(**kwargs))

    def step(self, action):
        return self._dotted(*super().step(action))


def drq(env, algorithm=SAC, policy_kwargs=(), **kwargs):
    encoder = dict(share_features_extractor=True, features_extractor_kwargs=dict(channels=[2], strides=[2], features_dim=4))
    policy_kwargs = dict(net_arch=[8], **encoder) | dict(policy_kwargs)
    return tiny_model(env, algorithm, "DrQPolicy", **{"random_shift": 2, "policy_kwargs": policy_kwargs, **kwargs})


def offsets(images):
    """How far the dot of each image has moved, (B, 2). All of its channels and frames must agree."""
    planes = images if images.shape[-1] > 3 else images.movedim(-1, 1)
    planes = planes.reshape(len(images), -1, *planes.shape[-2:])
    assert (planes == planes[:, :1]).all()
    return planes[:, 0].nonzero()[:, 1:] - 5


@pytest.mark.parametrize("seed", range(3))
def test_a_lit_pixel_lands_on_81_places_alike(seed):
    th.manual_seed(seed)
    images = th.zeros(8100, 1, 11, 11, dtype=th.uint8)
    images[..., 5, 5] = 1
    counts = random_shift(images, (-2, -1), 4).sum((0, 1))
    assert counts.sum() == counts[1:-1, 1:-1].sum() == 8100
    assert chisquare(counts[1:-1, 1:-1].flatten()).pvalue > 1e-3


@settings(derandomize=True, max_examples=25, deadline=None)
@given(height=st.integers(1, 7), width=st.integers(1, 7), most=st.integers(0, 3))
def test_a_shift_is_a_crop_of_the_image_padded_with_its_edge(height, width, most):
    images = th.rand(4, 2, height, width)
    padded = th.nn.functional.pad(images, [most] * 4, mode="replicate")
    crops = padded.unfold(2, height, 1).unfold(3, width, 1)  # (B, C, rows, columns, H, W)
    matches = crops == random_shift(images, (-2, -1), most)[:, :, None, None]
    assert matches.all((1, 4, 5)).any((1, 2)).all()
    assert (random_shift(th.full_like(images, 7), (-2, -1), most) == 7).all()


CAMERAS = spaces.Dict(left=image(12, 13, 3), right=image(2, 12, 13, 1), joints=box(2))
ENVS = {
    "image": lambda: Dots(image(12, 13, 3), box(1)),
    "stack": lambda: Dots(image(2, 12, 13, 3), box(1)),
    "stack-channels-first": lambda: Dots(image(2, 3, 12, 13), box(1)),
    "cameras": lambda: Dots(CAMERAS, box(1)),
    "stacked-envs": lambda: VecFrameStack(make_vec_env(lambda: Dots(image(12, 13, 1), box(1), horizon=99)), 1),
}


@pytest.mark.parametrize("replay", [{}, dict(n_steps=3, optimize_memory_usage=True), dict(prioritized_replay=True)], ids=str)
@pytest.mark.parametrize("name", ENVS)
def test_each_image_of_a_batch_moves_by_itself_and_replay_stays_as_it_was(name, replay):
    model = drq(ENVS[name](), **replay).learn(20)
    for source in model._make_sources().values():
        batch = source.draw(2000)
        moves = [
            offsets(part) for obs in (batch.observations, batch.next_observations) for part in parts(obs) if part.ndim > 2
        ]
        columns = th.cat(moves, dim=1).T
        assert all(set(column.tolist()) == {-2, -1, 0, 1, 2} for column in columns)
        assert (columns.float().corrcoef() - th.eye(len(columns))).abs().max() < 0.1
    assert not any(offsets(part).any() for part in parts(model.replay_buffer.sample(50).observations) if part.ndim > 2)


def test_the_steps_of_a_window_move_together():
    model = drq(ENVS["image"](), policy_kwargs=dict(lstm_hidden_size=4), window_length=3).learn(20)
    windows = model._make_sources()["critic"].draw(64).observations
    assert isinstance(windows, Windowed)
    moves = th.stack([offsets(step) for step in windows.observations])  # (T, W, 2)
    assert (moves == moves[0]).all()
    assert len(moves[0].unique(dim=0)) > 5


def test_images_beside_a_skill_move():
    batch = drq(ENVS["image"](), DIAYN, n_skills=2).learn(20)._make_sources()["critic"].draw(50)
    assert offsets(batch.observations["observation"]).any()


@pytest.mark.parametrize(
    ("algorithm", "action_space", "actor_class"),
    [
        *((SAC, box(2), actor) for actor in (None, MixtureActor, FlowActor)),
        *((SQL, box(2), actor) for actor in (None, ImplicitActor)),
        *((algorithm, spaces.Discrete(3), None) for algorithm in (SAC, SQL)),
    ],
)
def test_only_the_critics_train_the_one_encoder(algorithm, action_space, actor_class):
    env = SpacesEnv(CAMERAS, action_space)
    model = drq(env, algorithm, dict(actor_class=actor_class) if actor_class else {}, critic_learning_rate=0.0)
    encoder = model.critic.features_extractor
    assert model.actor.features_extractor is encoder
    before = th.nn.utils.parameters_to_vector(encoder.parameters())
    assert th.equal(th.nn.utils.parameters_to_vector(model.learn(20).critic.features_extractor.parameters()), before)
    model.critic_learning_rate = 0.01
    model.train(1, 8)
    assert not th.equal(th.nn.utils.parameters_to_vector(encoder.parameters()), before)


@pytest.mark.parametrize(
    ("space", "kwargs", "message"),
    [
        (box(3), {}, "DrQ's encoder needs images"),
        (image(12, 13, 3), dict(random_shift=12), "12 pixels out of sight"),
        (image(12, 13, 3), dict(random_shift=-1), "random_shift must be"),
        (image(12, 13, 3), dict(policy_kwargs=dict(features_extractor_kwargs={})), "too small for strides"),
        (image(12, 13, 3), dict(policy_kwargs=dict(features_extractor_kwargs=dict(strides=[2]))), "Each convolution needs"),
    ],
)
def test_refusals(space, kwargs, message):
    with pytest.raises(ValueError, match=message):
        drq(SpacesEnv(space, box(1)), **kwargs)


def test_images_that_are_scaled_already():
    model = drq(SpacesEnv(spaces.Box(0, 1, (1, 12, 13)), box(1)), policy_kwargs=dict(normalize_images=False))
    assert model.learn(20)._n_updates == 4


def test_a_shift_without_images_is_refused():
    with pytest.raises(ValueError, match="random_shift needs images"):
        tiny_model(random_shift=4)
