import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent import layout
from sb3_maxent.datasets import identify
from sb3_maxent.spaces import make_codec
from tests.buffers.streams import quick
from tests.datasets.examples import ACTION_SPACES, HYBRID, IMAGE, VECTOR, assert_same, convert, recorded, steps

CHOICE = spaces.Discrete(2, start=1)
SPELLINGS = [
    lambda array: array,
    lambda array: array.astype(np.float64),
    lambda array: array.astype(">f4"),
    lambda array: array.astype(object),
    lambda array: array[..., None],
    lambda array: array[:, None],
    np.squeeze,
    np.asfortranarray,
    np.ndarray.tolist,
    list,
]


def with_value(key, row, value, data=None):
    data = data or steps()
    data[key] = np.array(data[key], np.float64)
    data[key][row] = value
    return data


def masked(**changes):
    masks = dict(action_masks=[[1, 0], [1, 1], [0, 1], [1, 1], [1, 0]])
    masks["next_action_masks"] = [[1, 1], [0, 0], [1, 1], [1, 0], [0, 1]]
    return steps(**{"actions": [1, 2, 2, 1, 1], **masks, **changes})


def test_rows_take_replays_form_and_share_no_memory_with_the_users():
    data = steps()
    for array in data.values():
        array.flags.writeable = False
    result = convert(data)
    assert result.actions.tolist() == [[-1], [-0.5], [0], [0.25], [1]]
    assert result.terminations.tolist() == [0, 1, 0, 0, 0]
    assert result.truncations.tolist() == [0, 0, 0, 0, 1]
    assert [part.dtype for part in result] == [np.float32] * 4 + [bool] * 2
    assert not any(np.shares_memory(ours, theirs) for ours in result for theirs in data.values())


@quick
@given(st.lists(st.sampled_from(SPELLINGS), min_size=6, max_size=6), st.booleans())
def test_every_spelling_gives_the_same_transitions(spellings, is_d4rl):
    data = {key: spell(array) for (key, array), spell in zip(steps().items(), spellings, strict=True)}
    if is_d4rl:
        data |= {"terminals": data.pop("terminations"), "timeouts": data.pop("truncations"), "infos/qpos": [object()]}
    assert_same(convert(data), convert(steps()))


def test_rounding_beyond_a_bound_and_redundant_flags_change_nothing():
    assert_same(convert(with_value("actions", 4, 2.000001)), convert(steps()))
    assert_same(convert(steps(truncations=[0, 1, 0, 0, 1])), convert(steps()))


def test_a_jump_without_a_flag_ends_the_episode(monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_SIZE", 3)
    assert convert(steps(terminations=[0] * 5)).truncations.tolist() == [0, 1, 0, 0, 1]


@pytest.mark.parametrize("key", steps())
def test_the_hash_notices_a_change_in_any_entry(key):
    assert identify(convert(with_value(key, 3, 1))) != identify(convert(steps()))


def test_rewards_may_be_missing_if_they_are_not_needed():
    assert_same(convert(steps(rewards=None), needs_rewards=False), convert(steps(rewards=[0] * 5)))


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_actions_are_stored_as_the_codec_defines(space):
    data, codec = recorded(VECTOR, space), make_codec(space)
    rows = [layout.map_arrays(lambda array, row=row: array[row], data["actions"]) for row in range(12)]
    buffer = ReplayBuffer(12, VECTOR, codec.stored_space)
    buffer.actions[:] = codec.from_env(codec.as_array(rows)).reshape(12, 1, -1)
    result = convert(data, VECTOR, space)
    np.testing.assert_array_equal(result.actions, buffer.actions[:, 0], strict=True)
    assert_same(convert(data | {"actions": rows}, VECTOR, space), result)


def test_images_get_their_channels_first_and_keys_the_spaces_order():
    space = spaces.Dict([("z", spaces.Discrete(2)), ("camera", IMAGE)])
    data = recorded(space, CHOICE)
    result = convert(data | {"observations": dict(reversed(data["observations"].items()))}, space, CHOICE).observations
    assert list(result) == ["z", "camera"]
    assert result["z"].shape == (12, 1)
    assert result["camera"].flags.c_contiguous
    np.testing.assert_array_equal(result["camera"], data["observations"]["camera"].transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        *((steps(**{key: None}), f"has no '{key}'") for key in steps()),
        *((with_value(key, slice(3, 5), np.nan), f"'{key}' holds nan in row 3") for key in steps()),
        (with_value("observations", (4, 2), -np.inf), "'observations' holds -inf in row 4"),
        (with_value("rewards", 2, 1e39), "'rewards' holds 1e.39 in row 2, which is too large for float32"),
        (with_value("actions", 1, -2.01), r"'actions' holds -2.0\d* in row 1, which is outside Box"),
        (with_value("terminations", 2, 0.5), "'terminations' holds 0.5 in row 2"),
        (steps(truncations=None, timeouts=[0, 0, 0, 2, 0]), "'timeouts' holds 2 in row 3"),
        (steps(observations=np.zeros((5, 4))), r"'observations' has the shape \(5, 4\), but needs \(5, 3\)"),
        (steps(observations=np.zeros((6, 3))), "'observations' has 6 rows, but its terminations have 5"),
        (steps(observations=[[0, 0, 0]] * 4 + [[0, 0]]), r"'observations' has rows of unequal shapes: row 4 has \(2,\)"),
        (steps(observations={"state": np.zeros((5, 3))}), r"'observations' must be an array .* dictionary of \['state'\]"),
        (steps(rewards=[0, 1, None, 3, 4]), "'rewards' holds None in row 2"),
        (steps(rewards=[0, 1, 2, "n/a", 4]), "'rewards' holds 'n/a' in row 3"),
        (steps(terminations=False), "'terminations' must be an array"),
        (steps(terminations=np.array(0)), "'terminations' must be an array"),
        ({key: array[:0] for key, array in steps().items()}, "is empty"),
        (steps(action_space=spaces.Box(-3, 3, (1,))), "'action_space' is Box.-3.0"),
        (steps(observation_space=spaces.Discrete(3)), "'observation_space' is Discrete"),
        (steps(observation_space="Box"), "'observation_space' must be a Gymnasium space"),
        ([steps()], "A list is not a dataset"),
    ],
)
def test_bad_data_is_refused_with_its_key_and_row(data, message, monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_SIZE", 2)
    with pytest.raises(ValueError, match=message):
        convert(data)


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (CHOICE, 0),
        (CHOICE, 3),
        (CHOICE, 1.5),
        (spaces.MultiDiscrete([3, 2]), 2),
        (spaces.MultiBinary(2), -1),
        (IMAGE, 256),
        (IMAGE, 0.5),
    ],
)
def test_values_that_a_space_cannot_hold_are_refused(space, value):
    with pytest.raises(ValueError, match=r"'next_observations' holds \S+ in row 7"):
        convert(with_value("next_observations", 7, value, recorded(space, CHOICE)), space, CHOICE)


def test_a_part_of_an_action_is_named():
    data = recorded(VECTOR, HYBRID)
    data["actions"]["grip"][5] = 0
    with pytest.raises(ValueError, match="'actions/grip' holds 0 in row 5"):
        convert(data, VECTOR, HYBRID)
    with pytest.raises(ValueError, match="has no 'actions/grip'"):
        convert(data | {"actions": {"arm": data["actions"]["arm"]}}, VECTOR, HYBRID)


def test_masks_join_the_observations_and_allow_all_after_a_termination():
    result = convert(masked(), VECTOR, CHOICE, needs_masks=True)
    assert list(result.observations) == ["observation", "action_mask"]
    assert result.observations["action_mask"].dtype == np.int8
    assert result.next_observations["action_mask"].tolist() == [[1, 1], [1, 1], [1, 1], [1, 0], [0, 1]]


def test_masks_inside_the_observations_are_checked_and_not_written_to():
    data, space = masked(), spaces.Dict([("observation", VECTOR), ("action_mask", spaces.MultiBinary(2))])
    for key, mask_key in [("observations", "action_masks"), ("next_observations", "next_action_masks")]:
        data[key] = {"observation": data[key], "action_mask": np.int8(data.pop(mask_key))}
    assert_same(convert(data, space, CHOICE, needs_masks=True), convert(masked(), VECTOR, CHOICE, needs_masks=True))
    assert data["next_observations"]["action_mask"][1].tolist() == [0, 0]
    with pytest.raises(ValueError, match="in row 0, which its 'observations/action_mask' forbids"):
        convert(data | {"actions": [2] * 5}, space, CHOICE, needs_masks=True)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (masked(next_action_masks=None), "has no 'next_action_masks'"),
        (masked(actions=[1, 1, 1, 1, 1]), r"'actions' holds \[1\] in row 2, which its 'action_masks' forbids"),
        (with_value("action_masks", 3, 0, masked()), "'action_masks' forbids every value .* in row 3"),
        (with_value("next_action_masks", 4, 0, masked()), "'next_action_masks' forbids every value .* in row 4"),
        (masked(action_masks=np.ones((5, 3))), "'action_masks' has the shape"),
    ],
)
def test_bad_masks_are_refused_only_if_they_are_needed(data, message):
    convert(data, VECTOR, CHOICE)
    with pytest.raises(ValueError, match=message):
        convert(data, VECTOR, CHOICE, needs_masks=True)
