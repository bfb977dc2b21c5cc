"""From observations to actions: for training, for ``predict`` and so for recordings and videos, and for export."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_maxent.acting.masking import check_may_ignore
from sb3_maxent.acting.noise import restart_noise, smoothed_noise
from sb3_maxent.acting.step import Step
from sb3_maxent.compiling import ActingSwitch
from sb3_maxent.export.graph import GreedyPolicy
from sb3_maxent.networks.actors.base import using_noise
from sb3_maxent.networks.context import Context, as_arrays, initial_state, restarted
from sb3_maxent.observations import Observation, map_parts, n_rows, standard_arrays
from sb3_maxent.policies import MaxEntPolicy
from sb3_maxent.settings import Settings

State = tuple[np.ndarray, ...]


@dataclass
class Explorer:
    """The stored actions (B, ...) that a policy tries, from tensors alone. This is the code that is traced and compiled."""

    policy: MaxEntPolicy

    def __call__(self, obs: PyTorchObs, noise: th.Tensor | None) -> th.Tensor:
        with th.no_grad():
            return self.policy.codec.decode(self.policy.explore(obs, noise))


class Controller:
    """
    Chooses actions with a policy, which it only reads. It keeps what each training env's episode carries from step to step.
    Other callers pass their own state to ``predict``.

    :param policy: The policy
    :param settings: The model's settings
    :param seed: Seed of the draws that are not training's
    """

    #: Whether the training envs get the actions of ``predict``. They do not where training chooses skills or latents.
    collects_with_predict: ClassVar[bool] = True
    #: Whether an untrained policy leaves the first steps to uniformly random actions
    has_warm_up: ClassVar[bool] = True

    def __init__(self, policy: MaxEntPolicy, settings: Settings, seed: int | None) -> None:
        self.policy, self.settings = policy, settings
        self.switch, self.rng = ActingSwitch(), np.random.default_rng(seed)
        #: ``action_masking`` as it was given, or None in a file that does not tell
        self.masking_choice: bool | str | None = None
        #: The noise (n_envs, *noise_shape) that action smoothing carries on
        self.noise: np.ndarray | None = None
        #: For a ``DetourController``, the detours under way, and how many it has begun
        self.detours: dict[str, np.ndarray] | None = None
        self.n_detours = 0
        #: A recurrent policy's state, and whether ``restart`` has just cleared that
        self.memory: State | None = None
        self.was_reset = False
        #: Between choosing actions and their step: the masks and the memory with which they were chosen
        self.context: Context | None = None
        #: Whether a user's ``predict`` is choosing the training envs' actions
        self.is_collecting = False

    # The training envs

    def distrust(self) -> None:
        """The policy may have changed in any way, and not just in the values of its tensors."""
        self.switch.is_checked = vars(self.policy)["has_uniform_mode"] = False

    def restart(self) -> None:
        """All envs begin new episodes."""
        if self.policy.is_recurrent:
            self.memory = initial_state(self.policy, self.settings.n_envs, with_critic=self.policy.asks_critic)
            self.was_reset = True

    def warm_up(self, obs: Observation, masks: np.ndarray | None, space: spaces.Space) -> np.ndarray:
        """Uniform stored actions. As in SB3 they come from the space, unless that has masks, or generators for its parts."""
        if self._has_context:
            self._perceive(obs, masks)  # A recurrent policy follows the episode during the warm-up too.
        if masks is not None or self.policy.codec.layout is not None:
            return self.policy.codec.random(n_rows(obs), masks)  # type: ignore[arg-type]
        return self.policy.scale_action(np.array([space.sample() for _ in range(n_rows(obs))]))

    def explore(self, obs: Observation, masks: np.ndarray | None, n_updates: int, n_planned: int) -> np.ndarray:
        """The policy's stored actions, straight from the networks. After enough updates, this runs compiled."""
        # gSDE's noise function changes too often to be part of a graph.
        mode = False if self.settings.use_sde else self.settings.compile
        inputs = self._perceive(obs, masks)
        actions = self.switch.run(Explorer(self.policy), (inputs, self._next_noise(n_rows(obs))), mode, n_updates, n_planned)
        return self.vary(inputs, masks, actions).cpu().numpy().reshape(-1, *self.policy.codec.shape)

    def vary(self, inputs: PyTorchObs, masks: np.ndarray | None, actions: th.Tensor) -> th.Tensor:
        """The stored actions (B, size) that the envs get in place of the policy's. A user's ``predict`` is never varied."""
        return actions

    def explore_with(self, predict: Callable[..., Any], obs: Observation, masks: np.ndarray | None) -> np.ndarray:
        """The same in SB3's way, through a ``predict`` and all that it calls."""
        self._perceive(obs, masks)
        obs = obs if self.collects_with_predict else map_parts(lambda part: part.cpu().numpy(), self._observe(obs))
        state = {} if self.memory is None else {"state": self.memory}
        self.is_collecting = True
        try:
            with using_noise(self._next_noise(n_rows(obs))):
                return self.policy.scale_action(predict(obs, deterministic=False, **state)[0])
        finally:
            self.is_collecting = False

    def command(self, obs: Observation, stored: np.ndarray) -> Any:
        """What the envs are sent for these stored actions."""
        return self.policy.unscale_action(stored)

    def advance(self, step: Step) -> Step:
        """Move the episodes on by the actions that were executed. Return the step, with what replay must know of them."""
        restart_noise(self.noise, step.done)
        context, self.context = self.context, None
        if context is None and self._has_context:
            raise ValueError(
                "With a recurrent policy or action masks, an overridden _sample_action must call the inherited one."
            )
        if context is None or not context.state:
            return step
        taken = th.as_tensor(np.reshape(step.action, (len(step.done), -1)).astype(np.float32), device=self.policy.device)
        self.memory = restarted(as_arrays(context.state_after(self.policy.codec.encode(taken))), step.done)
        step, self.was_reset = step._replace(follows_reset=self.was_reset), False
        return step

    @property
    def _has_context(self) -> bool:
        return self.policy.action_masking or self.memory is not None

    def _observe(self, obs: Observation) -> PyTorchObs:
        """What the policy sees of the training envs."""
        return obs_as_tensor(standard_arrays(obs), self.settings.device)

    def _perceive(self, obs: Observation, masks: np.ndarray | None) -> PyTorchObs:
        """That, with their masks and the memory of their episodes."""
        inputs = self._observe(obs)
        if self._has_context:
            to_tensor = partial(th.as_tensor, device=self.settings.device)
            context = Context(None if masks is None else to_tensor(masks), tuple(map(to_tensor, self.memory or ())))
            with th.no_grad():
                inputs, self.context = context.perceive(self.policy, inputs)
        return inputs

    def _next_noise(self, n_envs: int) -> th.Tensor | None:
        if self.settings.action_smoothing == 0:
            return None
        self.noise = smoothed_noise(self.policy, self.noise, n_envs, self.settings.action_smoothing)
        return th.as_tensor(self.noise, device=self.settings.device)

    # Everybody else

    def predict(self, obs: Observation, state: Any, starts: Any, deterministic: bool, masks: Any) -> tuple[Any, State | None]:
        """The env's actions and the next state, for the arguments of a model's ``predict``."""
        # A policy of the user's may not know the argument.
        return self.policy.predict(obs, state, starts, deterministic, **({} if masks is None else {"action_masks": masks}))

    def inputs(self, obs: Observation) -> PyTorchObs:
        """The batch of tensors that the policy reads for one observation, or for a batch."""
        return self.policy.obs_to_tensor(obs)[0]

    def to_actions(self, inputs: PyTorchObs, choices: th.Tensor) -> th.Tensor:
        """The coded actions (B, N, A) that the actor's choices lead to. Only in a hierarchy do the two differ."""
        return choices

    def to_choices(self, inputs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor | float]:
        """The inverse of ``to_actions``, and the log determinant of its Jacobian, (B, N)."""
        return actions, 0.0

    def greedy_network(self) -> nn.Module:
        """
        A module from a batch of observations to the deterministic actions, in their stored form. It must read the batch
        size as ``shape[0]``: ``len`` makes it a constant.
        """
        return GreedyPolicy(self.policy)

    def check_fits(self, env: GymEnv | None) -> None:
        """Before acting in an env: refuse one whose masks the policy would ignore, unless the user chose that."""
        if env is not None and not self.policy.action_masking:
            check_may_ignore(env, self.masking_choice)

    @contextmanager
    def drawing_aside(self) -> Iterator[None]:
        """Inside, PyTorch draws from a stream that training does not use."""
        device = self.settings.device
        is_cuda = device.type == "cuda"
        with th.random.fork_rng(devices=[device] if is_cuda else []), th.cuda.device(device) if is_cuda else nullcontext():
            th.default_generator.manual_seed(seed := int(self.rng.integers(2**62)))
            if is_cuda:
                th.cuda.manual_seed(seed)
            yield

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Inside, that stream starts from ``seed``. Afterwards it goes on as if nothing had been drawn."""
        previous, self.rng = self.rng, np.random.default_rng(seed)
        try:
            yield
        finally:
            self.rng = previous
