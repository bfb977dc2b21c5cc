"""The module that is exported: all of ``predict(deterministic=True)``, from tensors to tensors."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.export.ports import N_PROBES, Input, ObservationReader, Output, action_writers, mask_probes, state_probes
from sb3_maxent.masks import MASK_KEY
from sb3_maxent.networks.context import Context, initial_state
from sb3_maxent.observations import PLAIN_KEY, Moments

# The parts of a recurrent policy's state, in their order. It has the last two only if acting needs the critic's own memory.
STATE_NAMES = ("h", "c", "previous_action", "critic_h", "critic_c")
# Those of a hierarchy: what each level was last given, and the steps since the top level's decision.
HOLD_NAMES = ("held", "age")


class GreedyPolicy(nn.Module):
    """A policy's deterministic actions, in their stored form."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.policy.act(obs, deterministic=True)


class DeployedPolicy(nn.Module):
    """
    In: raw observations, one argument for each key of a ``Dict``, then any action masks, then the parts of any state.
    Out: the environment's actions, one result for each part of a ``Dict`` or ``Tuple``, then the parts of the next state.

    :param network: Maps a batch of normalized observations to actions in their stored form
    :param observation_space: The space of the network's observations
    :param action_space: The environment's action space
    :param moments: The normalization that the network was trained with
    :param channels_last: Whether the environment gives images as (H, W, C)
    :param policy: The ``MaxEntPolicy`` inside the network, which is needed if it is recurrent or obeys action masks
    """

    def __init__(
        self,
        network: Any,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        moments: Moments,
        channels_last: bool,
        policy: Any = None,
    ) -> None:
        super().__init__()
        parts: Any = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {None: observation_space}
        self.network, self.writers = network, action_writers(action_space)
        self.readers = {key: ObservationReader(part, moments.get(key), channels_last) for key, part in parts.items()}
        self.is_recurrent, self.is_masked = (getattr(policy, name, False) for name in ("is_recurrent", "action_masking"))
        self.policy: Any = policy if self.is_recurrent or self.is_masked else None
        standardizer = getattr(policy, "standardizer", None)
        self.spreads = {} if standardizer is None or standardizer.is_blank else standardizer.spreads()
        self.period = network.below.periods[-1] if hasattr(network, "below") else 1

    def forward(self, *arrays: th.Tensor) -> tuple[th.Tensor, ...]:
        remaining = iter(arrays)
        obs = {key: read(next(remaining)) for key, read in self.readers.items()}
        masks = next(remaining) if self.is_masked and MASK_KEY not in obs else None
        step = self._hold_step if self.period > 1 else self._step
        stored, state = step(obs.get(None, obs), Context(masks, tuple(remaining)))
        return *(write(stored) for write in self.writers), *state

    def _step(self, obs: PyTorchObs, context: Context) -> tuple[th.Tensor, tuple[th.Tensor, ...]]:
        """The stored actions (B, size), and the next state."""
        inputs, context = context.perceive(self.policy, obs)
        actions = self.network(inputs)
        stored = actions.reshape(actions.shape[0], -1)
        return stored, context.state_after(self.policy.codec.encode(stored)) if self.is_recurrent else ()

    def _hold_step(self, obs: PyTorchObs, context: Context) -> tuple[th.Tensor, tuple[th.Tensor, ...]]:
        """The same for a hierarchy that holds its choices. Its state is laid out as a recurrent one: (L, B, A), (1, B, 1)."""
        network, (held, age) = self.network, context.state
        choice = network.top_codec.encode(network.top(obs))
        coded, held = network.below.step(obs, choice, held.transpose(0, 1), age.flatten().long())
        return network.env_codec.decode(coded), (held.transpose(0, 1), (age + 1) % self.period)

    def inputs(self) -> list[Input]:
        """The arguments of ``forward``."""
        probes = {key: read.probes(self.spreads.get(key or PLAIN_KEY, (0, 1))) for key, read in self.readers.items()}
        if self.is_masked:
            # A mask that is an entry of the observation keeps its place and its type.
            dtype = probes[MASK_KEY].dtype if MASK_KEY in probes else bool
            probes[MASK_KEY] = mask_probes(self.policy.codec.discrete).astype(dtype)
        inputs = [Input("observation" if key is None else str(key), values) for key, values in probes.items()]
        return inputs + [Input(f"state.{name}", values, batch_axis=1) for name, values in self._state_probes().items()]

    def outputs(self) -> list[Output]:
        """The results of ``forward``."""
        state = [Output(f"next_state.{name}", batch_axis=1) for name in self._state_probes()]
        return [writer.output for writer in self.writers] + state

    def _state_probes(self) -> dict[str, np.ndarray]:
        if self.period > 1:
            held = np.zeros((len(self.network.below.periods), N_PROBES, self.network.top_codec.dim), np.float32)
            ages = np.arange(N_PROBES, dtype=np.float32).reshape(1, -1, 1) % self.period
            return dict(zip(HOLD_NAMES, [*state_probes((held,)), ages], strict=True))
        state = initial_state(self.policy, N_PROBES, self.policy.asks_critic) if self.is_recurrent else ()
        return dict(zip(STATE_NAMES, state_probes(state), strict=False))
