"""
A traced graph freezes all Python state. A snapshot lists that state, so that a change to any of it is noticed.

Taking one walks everything that the Learner refers to, and costs milliseconds. Asking whether it is current only compares
identities, and is cheap enough for every round of updates.
"""

from collections.abc import Collection, Iterator
from dataclasses import is_dataclass
from itertools import chain
from numbers import Number
from operator import attrgetter, is_
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
import torch as th
from gymnasium import Space
from torch import nn
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from sb3_maxent.learning.learner import Learner
from sb3_maxent.networks.base_model import GLOBAL_MODULE_HOOKS, has_hooks

# Code from these packages is known to keep no Python state during an update.
KNOWN_PACKAGES = ("sb3_maxent", "stable_baselines3", "torch")
TRACEABLE_OPTIMIZERS = (th.optim.Adam, th.optim.AdamW)
GLOBAL_HOOKS = [*GLOBAL_MODULE_HOOKS, _global_optimizer_pre_hooks, _global_optimizer_post_hooks]
# Values that have no state of their own.
PLAIN = (type(None), Number, str, type, np.generic, th.dtype, th.device, BuiltinFunctionType, Space)
# Entries that change all the time, and that a graph does not freeze: a rate is an input, and only acting uses gSDE's noise.
VOLATILE = frozenset({"lr", "exploration_mat", "exploration_matrices", "weights_dist"})

_tensor_flags = attrgetter("requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")


class _Obstacle(Exception):
    """Ends the walk at something that keeps the update from being compiled."""


class Snapshot:
    """
    :param learner: The Learner
    :param is_forced: Whether the user has asked for compilation, and so vouches for their own code

    :ivar obstacle: Why the update cannot be compiled, or None. If there is one, the lists end where it was found.
    :ivar tensors: All tensors, each once. They are inputs of the graph, so they may change in place.
    :ivar optimizers: All optimizers
    :ivar signature: All else, with each tensor's layout. Learners with equal signatures give the same graph.
    """

    def __init__(self, learner: Learner, is_forced: bool) -> None:
        self.is_forced = is_forced
        self.obstacle: str | None = None
        self.tensors: list[th.Tensor] = []
        self.optimizers: list[th.optim.Optimizer] = []
        self.signature: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._watched: list[Collection[Any]] = [hooks.values() for hooks in GLOBAL_HOOKS]
        try:
            if any(GLOBAL_HOOKS):
                raise _Obstacle("a hook is registered for all modules or optimizers")
            self._visit(learner)
        except _Obstacle as obstacle:
            self.obstacle = str(obstacle)

        # Most containers are empty dictionaries of hooks, which one call of ``any`` covers.
        self._empty = [container for container in self._watched if not container]
        self._watched = [container for container in self._watched if container]
        self._sizes, self._contents = list(map(len, self._watched)), list(chain.from_iterable(self._watched))
        self._parts, self._memory = list(_leaves(learner)), self._read_memory()

    def is_current(self, learner: Learner, is_forced: bool) -> bool:
        """Whether nothing has changed but the values in tensors. The Learner may have been assembled anew."""
        parts = list(_leaves(learner))
        return (
            is_forced == self.is_forced
            and len(parts) == len(self._parts)
            and all(map(_is_same, parts, self._parts))
            and not any(self._empty)
            and list(map(len, self._watched)) == self._sizes
            and all(map(is_, chain.from_iterable(self._watched), self._contents))
            and self._read_memory() == self._memory
        )

    def _read_memory(self) -> list[list[Any]]:
        """What assigning to ``data``, moving, freezing or hooking a tensor changes, while the object stays the same."""
        return [list(map(read, self.tensors)) for read in (th.Tensor.data_ptr, th.Tensor.stride, _tensor_flags)]

    def _visit(self, value: Any) -> None:
        if isinstance(value, PLAIN):
            self.signature.append(value)
        elif isinstance(value, np.ndarray | set):
            self.signature.append(value.tolist() if isinstance(value, np.ndarray) else frozenset(value))
        elif isinstance(value, tuple | list):
            self._visit_items(value)
        elif isinstance(value, dict):
            self._visit_entries(value)
        elif id(value) in self._numbers:
            self.signature.append(("as before", self._numbers[id(value)]))
        else:
            self._numbers[id(value)] = len(self._numbers)
            if isinstance(value, th.Tensor):
                self._visit_tensor(value)
            else:
                self._visit_object(value)

    def _visit_items(self, items: tuple | list) -> None:
        if isinstance(items, list):
            self._watched.append(items)
        self.signature.append(len(items))
        for item in items:
            self._visit(item)

    def _visit_entries(self, entries: dict) -> None:
        self._watched.append(entries.values() if VOLATILE.isdisjoint(entries) else _SteadyValues(entries))
        self.signature.append(len(entries))
        for key, value in entries.items():
            # Hooks on saving and loading play no part in an update.
            if not (isinstance(key, str) and (key in VOLATILE or "state_dict" in key)):
                self._visit(key)
                self._visit(value)

    def _visit_tensor(self, tensor: th.Tensor) -> None:
        self.tensors.append(tensor)
        self.signature.append((type(tensor), tensor.shape, tensor.stride(), tensor.dtype, tensor.requires_grad))
        if not tensor.is_cpu:
            raise _Obstacle(f"only updates on a CPU are compiled, and this one runs on {tensor.device}")
        for hooks in _tensor_flags(tensor)[1:]:
            if hooks is not None:
                self._watched.append(hooks.values())
            if hooks:
                raise _Obstacle("a weight has a hook")

    def _visit_object(self, value: Any) -> None:
        is_known = _is_known(value)
        if reason := self._obstacle_in(value, is_known):
            raise _Obstacle(reason)
        if isinstance(value, th.optim.Optimizer):
            self.optimizers.append(value)
        if isinstance(value, FunctionType) or not (is_known or isinstance(value, nn.Module) or is_dataclass(value)):
            self.signature.append(value)
            return
        self.signature.append(type(value))
        self._visit_entries(vars(value))

    def _obstacle_in(self, value: Any, is_known: bool) -> str | None:
        name = getattr(value, "__name__", type(value).__name__)
        if isinstance(value, Learner) and not value.is_traceable:
            return "the algorithm overrides a hook of the update"
        if isinstance(value, th.optim.Optimizer) and type(value) not in TRACEABLE_OPTIMIZERS:
            return f"only Adam and AdamW are compiled, and not {name}"
        if isinstance(value, th.optim.Optimizer | nn.Module) and self._calls_hooks(value):
            return f"a {name} has a hook, or a scheduler"
        if not self.is_forced and not is_known:
            return f"{name} is your own code, which may keep Python state (pass compile=True if it keeps none)"
        if not self.is_forced and isinstance(value, nn.Conv2d):
            return "convolutions take most of its time, and compiling does not speed them up"
        return None

    def _calls_hooks(self, value: th.optim.Optimizer | nn.Module) -> bool:
        """If so, the hooks are watched, so that their removal is noticed."""
        if isinstance(value, nn.Module):
            calls_hooks = has_hooks(value)
        else:
            calls_hooks = bool(value._optimizer_step_pre_hooks or value._optimizer_step_post_hooks or "step" in vars(value))
        if calls_hooks:
            self._watched += [hooks.values() for name, hooks in vars(value).items() if name.endswith("_hooks")]
        return calls_hooks


class _SteadyValues:
    """A live view of a dictionary's values, without the volatile ones."""

    def __init__(self, entries: dict) -> None:
        self.entries = entries

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Any]:
        return iter([value for key, value in self.entries.items() if key not in VOLATILE])

    def __contains__(self, value: object) -> bool:
        return value in list(self)


def _is_known(value: Any) -> bool:
    """Whether an object's class, or a function that closes over nothing, comes from a known package."""
    if isinstance(value, FunctionType):
        return value.__closure__ is None and (value.__module__ or "").partition(".")[0] in KNOWN_PACKAGES
    return hasattr(value, "__dict__") and type(value).__module__.partition(".")[0] in KNOWN_PACKAGES


def _leaves(part: Any) -> Iterator[Any]:
    """The classes of a Learner and its parts, which are new objects in each round, and all that they hold."""
    yield type(part)
    for value in part if isinstance(part, tuple) else vars(part).values():
        if isinstance(value, tuple) or hasattr(type(value), "__dataclass_fields__"):
            yield from _leaves(value)
        else:
            yield value


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (isinstance(first, Number) and type(first) is type(second) and first == second)
