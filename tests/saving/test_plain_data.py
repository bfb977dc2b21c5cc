import threading
from collections import OrderedDict, deque

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.running_mean_std import RunningMeanStd

from sb3_maxent.saving.plain_data import fingerprint, from_bytes, is_plain, non_finite_names, to_bytes


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**100, 0.1, -np.inf, "text"],
        {"array": 1, 2: (3, [4]), (5, 6): {7}},
        deque([1, 2], maxlen=3),
        OrderedDict(map=np.asarray(["SF", "HG"], dtype="c")),
        [np.float32(0.1), np.int64(3), np.bool_(True)],
        [np.arange(6).reshape(2, 3).T, np.zeros((0, 2)), np.array(1.5), np.array(["a", "bc"])],
        np.array([[{"goal": np.ones(2)}], [{}]]),
        [th.tensor(2.0), th.tensor([0.1], dtype=th.bfloat16), th.tensor([True])],
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_come_back_with_their_types(value):
    assert repr(from_bytes(to_bytes(value))) == repr(value)


def test_tensors_keep_their_memory_layout():
    tensor = th.arange(6.0).reshape(2, 3).T
    loaded = from_bytes(to_bytes(tensor))
    assert th.equal(loaded, tensor)
    assert loaded.stride() == (1, 3)


@pytest.mark.parametrize("generator", [np.random.default_rng(1), np.random.RandomState(1)], ids=type)
def test_generators_continue_their_stream(generator):
    generator.normal()
    loaded = from_bytes(to_bytes(generator))
    assert np.array_equal(loaded.normal(size=3), generator.normal(size=3))


def test_other_objects_are_refused_and_never_pickled():
    cycle = []
    cycle.append(cycle)
    assert not is_plain(cycle)
    with pytest.raises(ValueError, match="cannot hold a Event"):
        to_bytes({"nested": [threading.Event()]})


def test_fingerprint_tells_apart_arrays_with_the_same_bytes():
    arrays = [np.zeros(4, np.float32), np.zeros((2, 2), np.float32), np.zeros(4, np.int32), -np.zeros(4, np.float32)]
    assert len({fingerprint(array) for array in arrays}) == 4


def test_non_finite_values_are_named():
    statistics = RunningMeanStd(shape=(2,))
    statistics.var[0] = np.inf
    value = {"good": np.ones(2), "adam": {0: {"exp_avg": th.tensor([np.nan])}}, "obs_rms": statistics}
    assert list(non_finite_names(value)) == ["adam.0.exp_avg", "obs_rms.var"]
