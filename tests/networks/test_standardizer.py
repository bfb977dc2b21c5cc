"""``normalize_observations``: what the statistics do to observations, and that all of a policy's networks share them."""

from copy import deepcopy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_maxent.networks.actors import BoltzmannActor, GaussianActor
from sb3_maxent.networks.normalization import SLACK, ObservationStandardizer
from sb3_maxent.observations import map_parts
from sb3_maxent.policies import MaxEntPolicy

NOISE = np.random.default_rng(0).normal(size=(200, 3))


def reals(*shape):
    return spaces.Box(-np.inf, np.inf, shape)


def standardized(rows, seen=None, batch_size=7):
    seen = rows if seen is None else seen
    standardizer = ObservationStandardizer(reals(*rows.shape[1:]))
    for start in range(0, len(seen), batch_size):
        standardizer.observe(seen[start : start + batch_size])
    return standardizer(th.as_tensor(rows)).numpy()


def is_standard(values, noise=NOISE, error=0):
    """Whether they are the noise, standardized up to the slack."""
    exact = (noise - noise.mean(0)) / noise.std(0)
    return (np.abs(values - exact) <= SLACK * (np.abs(exact) + 1 + SLACK) + error).all()


def policy(actions=None, space=None, **kwargs):
    th.manual_seed(0)
    return MaxEntPolicy(space or reals(3), actions or spaces.Box(-1, 1, (2,)), lambda _: 1e-3, [8], **kwargs)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.floats(-9, 9), st.lists(st.floats(0, 3), min_size=3, max_size=3), st.floats(-1000, 1000), st.integers(1, 200))
def test_the_units_and_the_batches_do_not_matter(log_unit, log_factors, shift, batch_size):
    rows = (NOISE + shift) * 10 ** np.add(log_unit, log_factors)
    assert standardized(rows, batch_size=batch_size) == pytest.approx(standardized(NOISE, batch_size=batch_size), abs=1e-3)
    assert is_standard(standardized(rows, batch_size=batch_size), error=1e-3)


def test_a_first_batch_is_standardized_exactly_and_more_of_the_same_moves_nothing():
    first = standardized(NOISE, batch_size=200)
    assert first == pytest.approx((NOISE - NOISE.mean(0)) / NOISE.std(0), abs=1e-5)
    more = np.random.default_rng(1).permutation(np.tile(NOISE, (5, 1)))
    assert (standardized(NOISE, np.vstack([NOISE, more]), batch_size=200) == first).all()


def test_small_readings_count_beside_large_ones():
    assert standardized(NOISE * [1e-3, 1, 1e6], batch_size=200).std(0) == pytest.approx(1, abs=1e-4)


def test_a_large_offset_costs_only_the_rounding_of_float32():
    rows = np.tile(1e6 + NOISE, (20, 1)).astype(np.float32)
    assert is_standard(standardized(rows, batch_size=1)[:200], error=0.07)


def test_a_single_row_still_counts_after_a_hundred_million():
    standardizer = ObservationStandardizer(reals(1))
    [part] = standardizer.parts
    part.write(np.array([[1e8], [1e6], [1.0]]), least_std=1e-4)
    standardizer.observe(np.array([[1e6 + 2]]))
    assert (part.read()[:, 0] - [1e8, 1e6, 1]) == pytest.approx([1, 2e-8, 1.5e-8], rel=0.2)


@pytest.mark.parametrize(("mean", "jitter"), [(0, 0), (5, 0), (0, 1e-6), (1, 1e-7), (1e4, 5e-5)])
def test_a_nearly_constant_channel_is_not_magnified(mean, jitter):
    seen = NOISE * [1, 1, jitter] + [0, 0, mean]
    assert np.abs(standardized(seen + np.array([0, 0, 0.01]), seen)[:, 2]).max() < 0.011


def test_outliers_are_clipped_and_non_finite_batches_are_not_counted():
    seen = np.vstack([NOISE, [[np.nan, 0, 0]], [[0, np.inf, 0]]])
    assert standardized(np.array([[1e9, -1e9, 1]]), seen, 1)[0].tolist() == [
        10,
        -10,
        standardized(np.ones((1, 3)), NOISE, 1)[0, 2],
    ]


def test_only_readings_are_standardized():
    readings = dict(vector=reals(2), scalar=reals(), history=reals(4, 2), ticks=spaces.Box(0, 4096, (2,), np.int64))
    others = dict(
        image=spaces.Box(0, 255, (3, 36, 36), np.uint8),
        gray=spaces.Box(0, 255, (5, 5), np.uint8),
        depth=spaces.Box(0, 9, (1, 5, 5)),
        switches=spaces.Box(0, 1, (2,), bool),
        choice=spaces.Discrete(3),
        bits=spaces.MultiBinary(2),
        action_mask=spaces.Box(0, 1, (2,)),
    )
    space = spaces.Dict(readings | others, seed=0)
    batch = map_parts(lambda *rows: np.stack(rows), *[space.sample() for _ in range(20)])
    reader = policy(space=space, normalize_observations=True)
    reader.observe(batch)
    obs = map_parts(th.as_tensor, batch)
    seen = reader.standardized(obs)
    assert all(seen[key] is obs[key] for key in others)
    assert all(seen[key].std(0, correction=0).numpy() == pytest.approx(1, abs=1e-4) for key in readings)
    assert reader(obs).shape == (20, 2)


def test_a_fixed_goal_does_not_hide_the_goals_of_hindsight():
    standardizer = ObservationStandardizer(spaces.Dict(achieved_goal=reals(3), desired_goal=reals(3)))
    standardizer.observe(dict(achieved_goal=NOISE, desired_goal=np.ones_like(NOISE)))
    seen = standardizer(dict.fromkeys(["achieved_goal", "desired_goal"], th.as_tensor(NOISE)))
    assert seen["desired_goal"].equal(seen["achieved_goal"]) and seen["desired_goal"].std() > 0.9


@pytest.mark.parametrize(
    "kwargs", [{}, dict(with_value_net=True), dict(actions=spaces.Discrete(3), actor_class=BoltzmannActor)], ids=str
)
def test_every_network_reads_through_the_statistics_and_targets_leave_them_alone(kwargs):
    ours = policy(normalize_observations=True, **kwargs)
    ours.observe(raw := 800 + 50 * NOISE)
    ours.target_updater.step(0.5)
    obs, expected = th.as_tensor(raw), th.as_tensor((NOISE - NOISE.mean(0)) / NOISE.std(0)).float()
    for network in (ours.actor, ours.critic, ours.target_updater.online, ours.target_updater.target):
        th.testing.assert_close(network.features(obs), expected, atol=1e-4, rtol=0)
        th.testing.assert_close(network.extract_features(obs, network.features_extractor), expected, atol=1e-4, rtol=0)


def test_a_policy_or_an_actor_saved_alone_keeps_the_statistics(tmp_path):
    ours = policy(normalize_observations=True)
    ours.observe(raw := 800 + 50 * NOISE)
    for network, kind in [(ours, MaxEntPolicy), (ours.actor, GaussianActor)]:
        network.save(tmp_path / "network")
        loaded = kind.load(tmp_path / "network", device="cpu")
        assert (loaded.predict(raw, deterministic=True)[0] == ours.predict(raw, deterministic=True)[0]).all()


def test_an_assigned_network_shares_the_statistics_or_is_refused():
    ours, other = policy(normalize_observations=True), policy(normalize_observations=True)
    ours.observe(NOISE)
    other.observe(NOISE + 1)
    ours.critic_target, ours.actor = deepcopy(ours.critic), policy().actor
    assert ours.critic_target.standardizer is ours.actor.standardizer is ours.standardizer
    for receiver in (ours, policy()):
        with pytest.raises(ValueError, match="would not standardize observations as"):
            receiver.critic = other.critic
