"""
A traced graph freezes all Python state. A snapshot lists that state, so that a change to any of it is noticed.

Taking one walks everything that the Learner refers to, and costs milliseconds. Asking whether it is current only compares
identities, and is cheap enough for every step at which the user's code has run.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from numbers import Number
from operator import getitem, is_
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch as th
from gymnasium import Space
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn
from torch.utils.hooks import RemovableHandle

from sb3_maxent.compiling.lookups import Lookups, functions_in, package_of
from sb3_maxent.learning.learner import Learner
from sb3_maxent.networks.base_model import GLOBAL_HOOK_NAMES, module_hooks

# Code from these packages is known to keep no Python state during an update.
KNOWN_PACKAGES = ("sb3_maxent", "stable_baselines3", "torch")
OWN_CODE = "{} is your own code, which may keep Python state (pass compile=True if it keeps none)"
TRACEABLE_OPTIMIZERS = (th.optim.Adam, th.optim.AdamW)
# Values that have no state of their own.
PLAIN = (type(None), Number, str, slice, type, np.generic, th.dtype, th.device, BuiltinFunctionType, ModuleType, Space)
# PyTorch's registries of hooks, which are looked at apart, an LSTM's weak references to its weights, and what SB3's
# distributions keep of their last use.
UNWATCHED_ATTRIBUTES = re.compile(
    r"_\w+_hooks?(_\w+)?|_non_persistent_buffers_set|_flat_weight_refs|has_uniform_mode|critic_scale"
    r"|exploration_mat(rices)?|weights_dist|distribution|gaussian_actions|_latent_sde"
)


class _Obstacle(Exception):
    """Ends the walk at something that keeps the update from being compiled."""


class Snapshot:
    """
    :param learner: The Learner, or another dataclass whose fields hold all that a graph reads
    :param is_forced: Whether the user has asked for compilation, and so vouches for their own code
    :param unread: The names of attributes that the graph does not depend on

    :ivar obstacle: Why the update cannot be compiled, or None. If there is one, the lists end where it was found.
    :ivar tensors: All tensors, each once. They are inputs of the graph, so they may change in place.
    :ivar device: Where the graph runs
    :ivar optimizers: All optimizers
    :ivar signature: All else, with each tensor's layout. Learners with equal signatures give the same graph.
    """

    def __init__(self, learner: Any, is_forced: bool, unread: frozenset[str] = frozenset()) -> None:
        from torch._C._dynamo.guards import TensorGuards

        self.is_forced, self._unread = is_forced, unread
        self.obstacle: str | None = None
        self.tensors: list[th.Tensor] = []
        self.optimizers: list[th.optim.Optimizer] = []
        self.signature: list[Any] = [_modes()]
        self._numbers: dict[int, int] = {}
        # The lists and dictionaries that were walked, and the place of each value in them.
        self._containers: list[Any] = []
        self._holders: list[Any] = []
        self._keys: list[Any] = []
        self._lookups = Lookups([])
        try:
            self._refuse_hooks(_global_hooks(), "a hook is registered for all modules or optimizers")
            if th.is_autocast_enabled("cpu") or th.is_autocast_enabled("cuda"):
                raise _Obstacle("autocast is on (precision='bf16' is compiled)")
            if th.is_anomaly_enabled():
                raise _Obstacle("autograd's anomaly detection is on")
            self._visit(learner)
            self._visit_code()
        except _Obstacle as obstacle:
            self.obstacle = str(obstacle)
        # Freezing a tensor keeps the object, and so does assigning to its `data`, as a move to another device does.
        self._layouts = TensorGuards(*self.tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self.device = next((tensor.device for tensor in self.tensors if tensor.is_cuda), th.device("cpu"))
        self._parts, self._values, self._facts = _leaves(learner), list(self._read_values()), self._read_facts()

    def is_current(self, learner: Any, is_forced: bool) -> bool:
        """Whether nothing has changed but the values in tensors. The Learner may have been assembled anew."""
        parts = _leaves(learner)
        if is_forced != self.is_forced or len(parts) != len(self._parts) or self._read_facts() != self._facts:
            return False
        if not self._lookups.are_current():
            return False
        has_same_parts = all(map(is_, parts, self._parts)) or all(map(_is_same, parts, self._parts))
        try:
            return has_same_parts and all(map(is_, self._read_values(), self._values)) and self._layouts.check(*self.tensors)
        except KeyError:  # An entry is gone.
            return False

    def equals(self, other: "Snapshot") -> bool:
        """Whether both found the same state, in the very same tensors."""
        return self.signature == other.signature and all(map(is_, self.tensors, other.tensors))

    def _read_values(self) -> Iterator[Any]:
        return map(getitem, self._holders, self._keys)

    def _read_facts(self) -> tuple[Any, ...]:
        """What changes, while every object stays in its place, if something is added or hooked."""
        return (
            list(map(len, self._containers)),
            RemovableHandle.next_id,  # Every new hook, of any kind and on any object, counts this up.
            _modes(),
        )

    def _visit_code(self) -> None:
        """Watch the methods and global variables that the objects use."""
        roots = [value for value in self.signature if isinstance(value, type | FunctionType)]
        self._lookups = Lookups(roots)
        # Packages gain submodules as PyTorch imports its tracer.
        for name, value in (pair for pair in self._lookups.found if not isinstance(pair[1], ModuleType)):
            # An array has no truth value, so other objects count by their identity. The list keeps that from being reused.
            self.signature.append(value if isinstance(value, PLAIN) else (id(value), [value]))
            if not self.is_forced and _is_patch(value):
                raise _Obstacle(OWN_CODE.format(name))
        # Each step pays for what is watched, and a graph holds only the code that its rehearsal ran.
        self._lookups = Lookups(roots, skips_idle_code=True)

    def _visit(self, value: Any) -> None:
        if isinstance(value, PLAIN):
            self.signature.append(value)
        elif isinstance(value, np.ndarray | set):
            self.signature.append((value.shape, value.tobytes()) if isinstance(value, np.ndarray) else frozenset(value))
        elif isinstance(value, tuple | list | dict):
            self._visit_container(value, _entries(value))
        elif id(value) in self._numbers:
            self.signature.append(("as before", self._numbers[id(value)]))
        else:
            self._numbers[id(value)] = len(self._numbers)
            if isinstance(value, th.Tensor):
                self._visit_tensor(value)
            else:
                self._visit_object(value)

    def _visit_container(self, container: Any, entries: Iterable[tuple[Any, Any]]) -> None:
        self.signature.append(len(container))
        is_mutable = not isinstance(container, tuple)
        if is_mutable:
            self._containers.append(container)
        for key, value in (entry for entry in entries if entry[0] not in self._unread):
            if is_mutable:
                self._holders.append(container)
                self._keys.append(key)
            self._visit(key)
            self._visit(value)

    def _visit_tensor(self, tensor: th.Tensor) -> None:
        self.tensors.append(tensor)
        self.signature.append((type(tensor), tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.requires_grad))
        if tensor.is_cuda and not self.is_forced:
            raise _Obstacle("it runs on a GPU (pass compile=True to try CUDA graphs)")
        if not (tensor.is_cpu or tensor.is_cuda):
            raise _Obstacle(f"only updates on a CPU or with CUDA are compiled, and this one runs on {tensor.device}")
        if tensor.is_complex():
            raise _Obstacle("a weight is complex")
        self._refuse_hooks([tensor._backward_hooks, tensor._post_accumulate_grad_hooks], "a weight has a hook")

    def _visit_object(self, value: Any) -> None:
        is_known, name = _is_known(value), getattr(value, "__name__", type(value).__name__)
        if reason := self._obstacle_in(value, name, is_known):
            raise _Obstacle(reason)
        if isinstance(value, nn.Module):
            self._refuse_hooks(module_hooks(value), f"a {name} has a hook")
        if isinstance(value, th.optim.Optimizer):
            self._refuse_hooks([value._optimizer_step_pre_hooks, value._optimizer_step_post_hooks], f"{name} has a hook")
            self.optimizers.append(value)
        if isinstance(value, FunctionType):
            self.signature.append(value)
        elif isinstance(value, MethodType):
            self._visit((value.__func__, value.__self__))
        elif isinstance(value, partial):
            self._visit((value.func, value.args, value.keywords))
        elif hasattr(value, "__dict__"):
            self.signature.append(type(value))
            self._visit_container(
                vars(value), [item for item in vars(value).items() if not UNWATCHED_ATTRIBUTES.fullmatch(item[0])]
            )
        else:
            self.signature.append(value)

    def _obstacle_in(self, value: Any, name: str, is_known: bool) -> str | None:
        if isinstance(value, BaseAlgorithm) or (isinstance(value, Learner) and not value.is_traceable):
            return "it calls back into the model, as an overridden hook of the algorithm does"
        if isinstance(value, th.optim.Optimizer) and type(value) not in TRACEABLE_OPTIMIZERS:
            return f"only Adam and AdamW are compiled, and not {name}"
        if isinstance(value, th.optim.Optimizer) and "step" in vars(value):
            return "an optimizer's step was replaced, as PyTorch's schedulers do (pass a schedule as learning_rate instead)"
        if isinstance(value, th.optim.Optimizer) and _counts_elsewhere(value):
            return f"{name} counts its steps on another device than its weights' (pass optimizer_kwargs=dict(fused=True))"
        if not self.is_forced and not is_known:
            return OWN_CODE.format(name)
        if not self.is_forced and isinstance(value, nn.Conv2d):
            return "convolutions take most of its time, so compiling gains little (pass compile=True to have it)"
        return None

    def _refuse_hooks(self, registries: Iterable[Any], obstacle: str) -> None:
        """Hooks that are found are watched, so that their removal is noticed."""
        if found := list(filter(None, registries)):
            self._containers += found
            raise _Obstacle(obstacle)


def _modes() -> tuple[Any, ...]:
    """PyTorch's switches that change what the same code does."""
    return *map(th.is_autocast_enabled, ("cpu", "cuda")), th.is_anomaly_enabled(), th.is_grad_enabled(), th.get_default_dtype()


def _global_hooks() -> list[Any]:
    from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

    for_modules = [getattr(nn.modules.module, name) for name in GLOBAL_HOOK_NAMES]
    return [*for_modules, _global_optimizer_pre_hooks, _global_optimizer_post_hooks]


def _entries(container: Any) -> Iterable[tuple[Any, Any]]:
    """The keys and values of a tuple, a list or a dictionary. Their order counts, as that of a network's layers does."""
    if not isinstance(container, dict):
        return enumerate(container)
    if "params" in container and "lr" in container:
        # An optimizer's group. Its rate is an input of the graph, and loading reorders it.
        return [(key, container[key]) for key in sorted(container) if key != "lr"]
    return container.items()


def _counts_elsewhere(optimizer: th.optim.Optimizer) -> bool:
    """A trace calls the fused kernel, which checks no device: a GPU would read an address of the CPU."""
    return any(
        getattr(state.get("step"), "device", weight.device) != weight.device for weight, state in optimizer.state.items()
    )


def _is_known(value: Any) -> bool:
    """Whether an object's class, or a function that closes over nothing, comes from a known package."""
    if isinstance(value, FunctionType):
        return value.__closure__ is None and package_of(value) in KNOWN_PACKAGES
    return hasattr(value, "__dict__") and package_of(type(value)) in KNOWN_PACKAGES


def _is_patch(value: Any) -> bool:
    """Whether a function in a class or a module is not from the packages that ours uses."""
    usual = {*KNOWN_PACKAGES, "gymnasium", "numpy", *sys.stdlib_module_names}
    return any(package_of(function) not in usual for function in functions_in(value))


def _leaves(learner: Any) -> list[Any]:
    """The classes of a Learner and its parts, which are new objects in each round, and all that they hold."""
    leaves: list[Any] = [learner]
    for index, value in enumerate(leaves):  # The list grows on the way.
        if isinstance(value, tuple) or hasattr(type(value), "__dataclass_fields__"):
            leaves[index] = type(value)
            leaves += value if isinstance(value, tuple) else vars(value).values()
    return leaves


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (isinstance(first, Number) and type(first) is type(second) and first == second)
