"""The data that was checked is the data that is used, by its keys, and what is derived from it follows it."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import CQL, DIAYN, SAC, compose
from sb3_maxent.buffers.logged import LoggedBuffer
from sb3_maxent.datasets import open_dataset, record, save_dataset
from tests.algorithms.test_action_masking import Masked
from tests.buffers.streams import quick
from tests.saving.runs import AtStep, logs, short_pendulum, tiny_model, weights
from tests.tasks import SpacesEnv, box

PARTS = dict(steer=box(1), brake=spaces.Box(0, 5, (2,)), gear=spaces.Discrete(3, start=1), lights=spaces.MultiBinary(2))


def in_order(keys):
    return spaces.Dict([(key, PARTS[key]) for key in keys])


@quick
@given(st.permutations(list(PARTS)), st.permutations(list(PARTS)), st.booleans())
def test_actions_and_masks_are_matched_by_key(theirs, ours, from_buffer):
    """Reading refuses an action that its mask forbids, and the observation repeats the mask in its first order."""
    source, space = tiny_model(Masked(in_order(theirs)), learning_starts=99).learn(12), in_order(ours)
    data = source.replay_buffer if from_buffer else record(Masked(in_order(theirs)), source, n_steps=12)
    same, other = (tiny_model(Masked(each), dataset=data) for each in (source.action_space, space))
    expected, found = (model.policy.unscale_action(model.owners.replay.dataset.actions[:, 0]) for model in (same, other))
    np.testing.assert_equal(found, expected)
    masks = other.owners.replay.dataset.observations
    shift = 0 if (theirs.index("gear") < theirs.index("lights")) == (ours.index("gear") < ours.index("lights")) else 1
    shift *= 4 if theirs.index("gear") < theirs.index("lights") else 3
    np.testing.assert_array_equal(masks["action_mask"], np.roll(masks["observation"], shift, axis=-1))


@pytest.mark.parametrize(
    ("theirs", "ours", "message"),
    [
        (in_order(["steer", "brake"]), in_order(["brake", "steer"]), "would be mixed up"),
        (in_order(["steer", "brake"]), spaces.Dict(left=box(1), right=PARTS["brake"]), "holds actions of"),
        (spaces.Box(-1, 1, (1,)), spaces.Box(-9, 9, (1,)), "holds actions of"),
    ],
)
def test_replay_whose_actions_would_mean_others_is_refused(theirs, ours, message, tmp_path):
    tiny_model(SpacesEnv(box(1), theirs)).learn(3).save_replay_buffer(tmp_path / "replay")
    model = tiny_model(SpacesEnv(box(1), ours)).learn(2)
    with pytest.raises(ValueError, match=message):
        model.load_replay_buffer(tmp_path / "replay")
    assert model.replay_buffer.size() == 2


def sensing(keys, algorithm=SAC):
    return tiny_model(SpacesEnv(in_order(keys), box(1)), algorithm, "MultiInputPolicy")


@pytest.mark.parametrize(
    "move",
    [
        lambda first, second: compose([sensing(first), sensing(second)], gradient_steps=0),
        lambda first, second: compose([sensing(first)], gradient_steps=0, env=sensing(second).env),
        lambda first, second: sensing(second).set_parameters(sensing(first).get_parameters()),
        lambda first, second: sensing(first, DIAYN).extract_skill(0, sensing(second).env),
    ],
)
def test_weights_do_not_move_between_orders_of_keys(move):
    move(["steer", "brake"], ["steer", "brake"])
    with pytest.raises(ValueError, match="would be mixed up"):
        move(["steer", "brake"], ["brake", "steer"])


def test_writing_into_the_arrays_afterwards_changes_nothing(tmp_path):
    expected = weights(tiny_model(dataset=logs()).learn_offline(3))
    data = logs() | dict(rewards=th.tensor(logs()["rewards"], dtype=th.float32))
    model = tiny_model(dataset=data)
    data["observations"][:], data["rewards"][:] = np.nan, np.nan
    assert weights(model.learn_offline(3)) == expected
    save_dataset(logs(), tmp_path / "logs.npz")
    with pytest.raises(ValueError, match="read-only"):
        open_dataset(tmp_path / "logs.npz").arrays["observations"][0] = 0


def test_a_name_or_a_flag_with_two_readings_is_refused(tmp_path):
    save_dataset(logs(), tmp_path / "logs.npz")
    tiny_model().learn(3).save_replay_buffer(tmp_path / "logs.pkl")
    with pytest.raises(ValueError, match=r"logs.npz or logs.pkl"):
        open_dataset(tmp_path / "logs")
    with pytest.raises(ValueError, match="mean the same, but differ"):
        open_dataset(logs() | dict(terminals=np.ones(40)))


def times(factor):
    return logs() | dict(rewards=factor * logs()["rewards"])


def scaled(**kwargs):
    return tiny_model(reward_scale="auto", **kwargs)


@pytest.mark.parametrize("factor", [1000, 0.001])
def test_the_reward_scale_follows_a_new_dataset(factor, tmp_path):
    expected = scaled(dataset=times(factor)).learn_offline(1).owners.replay.reward_factor
    in_the_middle = scaled(dataset=logs()).learn_offline(4, AtStep(2, lambda model: setattr(model, "dataset", times(factor))))
    model = scaled(dataset=logs()).learn_offline(2)
    model.save(tmp_path / "model")
    before, model.dataset = model.q_values(np.ones(3), [0]), times(factor)
    assert model.q_values(np.ones(3), [0]) == before
    for each in (model, in_the_middle, SAC.load(tmp_path / "model", dataset=times(factor))):
        assert each.learn_offline(1).owners.replay.reward_factor == expected


def test_the_reward_scale_still_covers_replay_and_covers_a_loaded_one(tmp_path):
    large = scaled(env=gym.wrappers.TransformReward(short_pendulum(), lambda reward: 1000 * reward)).learn(39)
    expected = large.owners.replay.reward_factor
    large.save_replay_buffer(tmp_path / "replay")
    large.dataset = logs()
    model = scaled().learn(5)
    model.load_replay_buffer(tmp_path / "replay")
    model.train(1)
    assert [large.learn_offline(1).owners.replay.reward_factor, model.owners.replay.reward_factor] == pytest.approx(
        [expected] * 2, rel=0.2
    )


def test_the_reward_scale_lets_go_of_a_dataset_but_stays_for_the_models_own_replay(tmp_path):
    own = scaled().learn(39)
    model = scaled(dataset=times(1000)).learn(39)
    model.dataset = None
    model.train(1)
    assert model.owners.replay.reward_factor == pytest.approx(own.owners.replay.reward_factor, rel=0.3)
    own.save(tmp_path / "model")
    own.save_replay_buffer(tmp_path / "replay")
    loaded = SAC.load(tmp_path / "model", short_pendulum())
    loaded.load_replay_buffer(tmp_path / "replay")
    loaded.train(1)
    assert loaded.owners.replay.reward_factor == own.owners.replay.reward_factor


def test_vec_normalize_takes_in_a_new_dataset():
    model = tiny_model(env := VecNormalize(make_vec_env(short_pendulum)), dataset=logs()).learn_offline(1)
    before, model.dataset = env.ret_rms.var, times(1000)
    model.learn_offline(1)
    assert env.ret_rms.var > 1e5 * before


def test_only_cal_ql_sums_the_returns_of_the_whole_dataset(monkeypatch):
    monkeypatch.setattr(LoggedBuffer, "returns", None)
    assert tiny_model(algorithm=CQL, dataset=logs()).learn_offline(2)._n_updates == 2
