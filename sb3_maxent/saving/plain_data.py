"""Nested containers of numbers, arrays, tensors and random generators, as safetensors files and without pickle."""

import hashlib
import json
import random
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import safetensors.numpy
import torch as th
from gymnasium import spaces
from gymnasium.wrappers.utils import RunningMeanStd as GymnasiumRunningMeanStd
from stable_baselines3.common.running_mean_std import RunningMeanStd

STRUCTURE_KEY = "structure"
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "bytes": bytes, "dict": dict, "ordered_dict": OrderedDict}
_STATISTICS: dict[str, type] = {"running_mean_std": RunningMeanStd, "gymnasium_running_mean_std": GymnasiumRunningMeanStd}
_KIND_OF_CLASS = {cls: kind for kind, cls in (_COLLECTIONS | _STATISTICS).items()}
_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")}


class NotPlainError(ValueError):
    """A value holds an object that only pickle could store."""


def to_bytes(value: Any) -> bytes:
    """Return a safetensors file with the arrays of ``value``, and with a JSON text that says how they nest."""
    structure, arrays = _split(value)
    named_arrays = {str(index): array for index, array in enumerate(arrays)}
    return safetensors.numpy.save({STRUCTURE_KEY: np.frombuffer(structure, dtype=np.uint8), **named_arrays})


def from_bytes(content: bytes, device: th.device | str = "cpu") -> Any:
    """Undo ``to_bytes``, placing tensors on ``device``."""
    arrays = safetensors.numpy.load(content)
    return _decode(json.loads(arrays[STRUCTURE_KEY].tobytes()), arrays, device)


def fingerprint(value: Any) -> str:
    """Return a hash that changes with any bit of ``value``. Contiguous arrays are not copied."""
    structure, arrays = _split(value)
    digest = hashlib.sha256(structure)
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def is_plain(value: Any) -> bool:
    """Tell whether ``to_bytes`` can store ``value``."""
    try:
        _encode(value, [])
    except (NotPlainError, RecursionError):
        return False
    return True


def non_finite_names(value: Any, name: str = "") -> Iterator[str]:
    """Yield the dotted name of each array or tensor in nested dictionaries that holds a NaN or an infinity."""
    if type(value) in _STATISTICS.values():
        value = vars(value)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from non_finite_names(item, f"{name}.{key}".lstrip("."))
    elif isinstance(value, th.Tensor):
        if not th.isfinite(value).all():
            yield name
    elif isinstance(value, np.ndarray | np.floating) and value.dtype.kind == "f" and not np.isfinite(value).all():
        yield name


def _split(value: Any) -> tuple[bytes, list[np.ndarray]]:
    arrays: list[np.ndarray] = []
    return json.dumps(_encode(value, arrays)).encode(), arrays


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return ``value`` in JSON's types and append its arrays to ``arrays``. What JSON lacks becomes ``{kind: content}``."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is list:
        return [_encode(item, arrays) for item in value]
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        arrays.append(np.asarray(value, order="C"))
        return {"array": len(arrays) - 1}
    kind, content = _take_apart(value)
    return {kind: _encode(content, arrays)}


def _take_apart(value: Any) -> tuple[str, list[Any]]:
    """Return the kind of ``value`` and the simpler values from which ``_put_together`` rebuilds it."""
    # Exact types, because a subclass would come back without its behaviour.
    kind = _KIND_OF_CLASS.get(type(value), "")
    if kind == "set":  # The order of a set of strings differs between processes, and its fingerprint must not.
        return kind, sorted(value, key=repr)
    if kind in _COLLECTIONS:
        return kind, [[key, item] for key, item in value.items()] if isinstance(value, dict) else list(value)
    if kind in _STATISTICS:
        return kind, [vars(value)]
    if type(value) is deque:
        return "deque", [list(value), value.maxlen]
    if isinstance(value, np.generic) and value.dtype.kind in "biufUS":
        return "scalar", [value.item(), value.dtype.str]
    if type(value) is np.ndarray and value.dtype.kind in "OUS":
        return "object_array", [value.ravel().tolist(), list(value.shape), value.dtype.str]
    if isinstance(value, th.Tensor):
        # NumPy has no bfloat16. The strides are kept because fused optimizers need a state laid out like its parameter.
        array = (value.float() if value.dtype == th.bfloat16 else value).numpy(force=True)
        return "tensor", [array, str(value.dtype).removeprefix("torch."), list(th.empty_like(value, device="meta").stride())]
    if isinstance(value, np.random.Generator):
        return "generator", [value.bit_generator.state]
    if isinstance(value, np.random.RandomState):
        return "random_state", [value.get_state(legacy=False)]
    raise NotPlainError(f"A checkpoint cannot hold a {type(value).__name__}; use numbers, strings, arrays, lists and dicts.")


def _decode(node: Any, arrays: dict[str, np.ndarray], device: th.device | str) -> Any:
    if isinstance(node, list):
        return [_decode(item, arrays, device) for item in node]
    if not isinstance(node, dict):
        return node
    [(kind, content)] = node.items()
    return arrays[str(content)] if kind == "array" else _put_together(kind, _decode(content, arrays, device), device)


def _put_together(kind: str, content: list[Any], device: th.device | str) -> Any:
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](content)
    if kind in _STATISTICS:
        statistics = _STATISTICS[kind]()
        vars(statistics).update(content[0])
        return statistics
    if kind == "deque":
        return deque(*content)
    if kind == "scalar":
        return np.dtype(content[1]).type(content[0])
    if kind == "object_array":
        items, shape, dtype = content
        return np.fromiter(items, dtype=dtype, count=len(items)).reshape(shape)
    if kind == "tensor":
        array, dtype, strides = content
        return th.empty_strided(array.shape, strides, dtype=getattr(th, dtype), device=device).copy_(th.from_numpy(array))
    [state] = content
    bit_generator = _BIT_GENERATORS[state["bit_generator"]]()
    if kind == "generator":
        bit_generator.state = state
        return np.random.Generator(bit_generator)
    random_state = np.random.RandomState(bit_generator)
    random_state.set_state(state)
    return random_state


def capture_random_state(action_space: spaces.Space, device: th.device) -> dict[str, Any]:
    """Return the state of Python's, NumPy's and PyTorch's global generators, and that of the warm-up actions."""
    torch_states = {"cpu": th.get_rng_state().numpy()}
    if device.type != "cpu":
        torch_states[device.type] = th.get_device_module(device).get_rng_state(device).numpy()
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch_states,
        "action_space": action_space.np_random.bit_generator.state,
    }


def restore_random_state(state: dict[str, Any], action_space: spaces.Space, device: th.device) -> None:
    """Undo ``capture_random_state``. The generator of a device that the state has not seen is left alone."""
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    th.set_rng_state(th.tensor(state["torch"]["cpu"]))
    if device.type != "cpu" and device.type in state["torch"]:
        th.get_device_module(device).set_rng_state(th.tensor(state["torch"][device.type]), device)
    action_space.np_random.bit_generator.state = state["action_space"]
