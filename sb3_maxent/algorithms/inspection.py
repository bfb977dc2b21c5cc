"""Ask a model for actions, modes, Q-values, soft values, densities or its ONNX graph, in the environment's units."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.acting.statistics import observation_moments
from sb3_maxent.algorithms.parts import Parts
from sb3_maxent.checks import check_count, is_replaced
from sb3_maxent.evaluations import begins_evaluation, played_env
from sb3_maxent.export.graph import DeployedPolicy
from sb3_maxent.export.writing import write_onnx
from sb3_maxent.functional.modes import find_peaks, n_values
from sb3_maxent.functional.routes import SMALLEST_SHARE
from sb3_maxent.networks.actors.categorical import FORBIDDEN
from sb3_maxent.networks.base_model import ACTIONS_PER_PREDICTION, rows_at_once
from sb3_maxent.networks.context import as_arrays, make_context
from sb3_maxent.networks.inference import inferring
from sb3_maxent.observations import Observation, batch_size, join_results, n_rows, split_batch, without_keys
from sb3_maxent.spaces import make_codec

# Finding modes takes the distances between all pairs of draws.
MOST_MODE_SAMPLES = 4096


class Mode(NamedTuple):
    """
    One of a state's distinct good actions.

    :param action: The best of the policy's draws on this peak of Q
    :param share: How often the policy acts on this peak
    :param q_value: That action's Q, in units of the environment's reward
    """

    action: Any
    share: float
    q_value: float


class Inspection(Parts):
    """The questions that a model answers. None moves the random generators of a run that is under way."""

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[Any, tuple[np.ndarray, ...] | None]:
        """
        The action for one observation, or the actions for a batch. Those of a ``Dict`` or ``Tuple`` space come in a list.

        :param observation: One observation or a batch, as the model's env gives them
        :param state: For a recurrent policy, what the last call returned, or None where all episodes begin
        :param episode_start: Which observations begin an episode, and so clear their part of the state
        :param deterministic: Whether to take the deterministic action
        :param action_masks: For a model that obeys masks, what the env's ``action_masks()`` gives for each observation
        :return: The actions, and the next state
        """
        controller = self._controller
        self._share_temperature()
        begins = episode_start is not None and np.all(episode_start) and not controller.is_collecting
        if begins and (env := played_env(observation)) is not None:
            controller.check_fits(env)
            if begins_evaluation(observation):
                self._collector.check_as_in_training(env)  # type: ignore[arg-type]
            self._collector.notice_playing(env)
        # A callback that evaluates must not change the run.
        is_evaluating = not (deterministic or self._run.call is None or controller.is_collecting)
        with controller.drawing_aside() if is_evaluating else nullcontext():
            return controller.predict(observation, state, episode_start, deterministic, action_masks)

    def q_values(self, obs: Observation, actions: Any, *, state: Any = None, action_masks: Any = None) -> np.ndarray:
        """
        The lowest of the critics' soft Q-values, in units of the environment's reward.
        With ``n_quantiles`` and continuous actions, it is their truncated mean.

        :param obs: One observation, or a batch of B
        :param actions: One action or N for each observation
        :param state: For a recurrent policy, what ``remember`` returned for the episode so far, or None at its start
        :param action_masks: As in ``predict``
        :return: One value for each action
        """

        def values(obs_tensor: PyTorchObs, coded: th.Tensor) -> th.Tensor:
            return self.critic.lowest(obs_tensor, self._controller.to_choices(obs_tensor, coded)[0])

        return self._for_each_action(values, obs, actions, state, action_masks) * self.reward_unit

    def soft_value(self, obs: Observation, n_samples: int = 64, *, state: Any = None, action_masks: Any = None) -> np.ndarray:
        """
        The expected discounted sum of rewards and entropy bonuses, in units of the environment's reward.
        As in training, entropy is that of actions scaled to [-1, 1].

        :param obs: One observation, or a batch
        :param n_samples: Number of continuous actions in each state's estimate
        :param state: For a recurrent policy, what ``remember`` returned for the episode so far, or None at its start
        :param action_masks: As in ``predict``
        """
        learner, n_samples = self.assemble_learner(), check_count("n_samples", n_samples, low=2)

        def values(chunk: PyTorchObs) -> np.ndarray:
            return learner.soft_value(chunk, n_samples).cpu().numpy()

        return self._in_chunks(values, obs, n_samples, state, action_masks) * self.reward_unit

    def sample_actions(self, obs: Observation, n: int, *, state: Any = None, action_masks: Any = None) -> Any:
        """
        Independent draws from the policy.

        :param obs: One observation, or a batch of B
        :param n: Number of actions for each
        :param state: For a recurrent policy, what ``remember`` returned for the episode so far, or None at its start
        :param action_masks: As in ``predict``
        :return: (n, ...) or (B, n, ...), as lists for a ``Dict`` or ``Tuple`` space
        """
        n = check_count("n", n)

        def draw(obs_tensor: PyTorchObs) -> np.ndarray:
            return self._env_actions(obs_tensor, self.policy.draw(obs_tensor, n))

        return make_codec(self.action_space).as_actions(self._in_chunks(draw, obs, n, state, action_masks))

    def modes(self, obs: Observation, n_samples: int = 1000, *, state: Any = None, action_masks: Any = None) -> list[Any]:
        """
        The distinct actions that the policy takes in at least 1% of its draws, the most frequent first.

        Two draws are distinct if their discrete parts differ, or if a valley of Q deeper than α lies between their peaks.

        :param obs: One observation, or a batch
        :param n_samples: Number of draws in each state
        :param state: For a recurrent policy, what ``remember`` returned for the episode so far, or None at its start
        :param action_masks: As in ``predict``
        :return: A list of :class:`Mode`, or such a list for each observation
        """
        codec, n_samples = make_codec(self.action_space), check_count("n_samples", n_samples, high=MOST_MODE_SAMPLES)
        n_discrete, unit = getattr(self.policy.codec.discrete, "dim", 0), self.reward_unit

        def listed(actions: np.ndarray, peaks: np.ndarray, values: np.ndarray) -> list[Mode]:
            if not np.isfinite(values).all():
                raise ValueError(
                    "The Q-values here are not finite, so they have no modes. Check the observation and the model."
                )
            shares = np.bincount(peaks) / n_samples
            kept = [peak for peak in np.argsort(-shares, kind="stable") if shares[peak] >= SMALLEST_SHARE]
            return list(map(Mode, codec.as_actions(actions[kept]), shares[kept].tolist(), (values[kept] * unit).tolist()))

        def find(chunk: PyTorchObs) -> np.ndarray:
            draws, q = self.policy.draw(chunk, n_samples), partial(self.critic.lowest_of, self.critic.features(chunk))
            peaks, values = (each.cpu().numpy() for each in find_peaks(draws, q, float(self._temperature()), n_discrete))
            return np.fromiter(map(listed, self._env_actions(chunk, draws), peaks, values), object)

        if self._batch_shape(obs) == (0,):
            return []
        return self._in_chunks(find, obs, n_values(n_samples), state, action_masks).tolist()

    def log_prob(self, obs: Observation, actions: Any, *, state: Any = None, action_masks: Any = None) -> np.ndarray:
        """
        The policy's log density per unit of the environment's actions, or its log probability if they are discrete.

        :param obs: One observation, or a batch of B
        :param actions: One action or N for each observation
        :param state: For a recurrent policy, what ``remember`` returned for the episode so far, or None at its start
        :param action_masks: As in ``predict``
        """

        def coded_log_prob(obs_tensor: PyTorchObs, coded: th.Tensor) -> th.Tensor:
            latents, log_det = self._controller.to_choices(obs_tensor, coded)
            log_probs = self.actor.log_prob(self.actor.features(obs_tensor), latents) + log_det
            return log_probs.masked_fill(log_probs < FORBIDDEN / 2, -math.inf)

        codec = make_codec(self.action_space)
        log_probs = self._for_each_action(coded_log_prob, obs, actions, state, action_masks) - codec.log_scale
        if isinstance(space := codec.space, spaces.Box):
            actions = codec.as_array(actions).astype(space.dtype)
            is_inside = ((space.low <= actions) & (actions <= space.high)).reshape(*log_probs.shape, -1).all(-1)
            return np.where(is_inside, log_probs, -np.inf)[()]
        return log_probs

    def remember(
        self, obs: Observation, actions: Any, *, state: Any = None, action_masks: Any = None
    ) -> tuple[np.ndarray, ...]:
        """
        A recurrent policy's state after a step, with the memories of both the actor and the critics.

        :param obs: The step's observation, or a batch
        :param actions: The action that was taken at each
        :param state: What the last call returned, or None at the episode's start
        :param action_masks: As in ``predict``
        """
        if not self.policy.is_recurrent:
            raise ValueError("remember needs a recurrent policy, such as MlpLstmPolicy.")
        self.policy.set_training_mode(False)
        inputs = self._inputs(obs)
        stored = self.policy.scale_action(actions).astype(np.float32)
        if stored.size != n_rows(inputs) * math.prod(self.policy.codec.shape):
            raise ValueError(f"actions must hold one action for each of {n_rows(inputs)} observations.")
        coded = self.policy.codec.encode(th.as_tensor(stored.reshape(n_rows(inputs), -1), device=self.device))
        with th.no_grad():
            _, context = make_context(self.policy, obs, n_rows(inputs), state, None, action_masks, with_critic=True).perceive(
                self.policy, inputs
            )
        return as_arrays(context.state_after(coded))

    def export_onnx(self, path: str | Path) -> Path:
        """
        Write ``predict(deterministic=True)`` as an ONNX graph, from a batch of raw observations to the environment's actions.

        With ``action_masking`` it also takes the masks, and a recurrent policy's graph takes and returns the state.
        An existing file is replaced only by a graph that ONNX Runtime has run correctly. This needs the ``onnx`` extra.

        :param path: The file to write; ``.onnx`` is added if it ends otherwise
        :return: The file
        """
        if is_replaced(self, "predict") or is_replaced(self.policy, "predict", "obs_to_tensor"):
            raise ValueError(
                "The graph cannot hold your predict or obs_to_tensor, so it would act without them. Move that code into the "
                "policy's _predict, which is exported, or load the model with the package's own class to export without it."
            )
        moments = observation_moments(self._collector.normalizer)
        env_spaces = without_keys(self.observation_space, self.policy.critic_only_keys), self.action_space
        deployed = DeployedPolicy(self._controller.greedy_network(), *env_spaces, moments, self._channels_last, self.policy)
        return write_onnx(deployed, self.device, path)

    @property
    def reward_unit(self) -> float:
        """How much of the environment's reward one unit of the critic is."""
        self._share_scale()
        normalizer = self._collector.normalizer
        return (1.0 if normalizer is None else float(normalizer.unnormalize_reward(np.ones(())))) / self._replay.reward_factor

    def _env_actions(self, inputs: PyTorchObs, choices: th.Tensor) -> np.ndarray:
        """The actor's coded choices (B, N, A) as an array of the env's actions, (B, N, ...)."""
        codec = make_codec(self.action_space)
        stored = codec.decode(self._controller.to_actions(inputs, choices))
        return codec.to_env(stored.cpu().numpy().reshape(*choices.shape[:2], *codec.shape))

    def _inputs(self, obs: Observation) -> PyTorchObs:
        """The batch of tensors that the networks read for raw observations."""
        return self._controller.inputs(self._collector.normalized(obs))

    def _in_chunks(
        self, function: Callable[[PyTorchObs], np.ndarray], obs: Observation, n_actions: int, state: Any, masks: Any
    ) -> np.ndarray:
        """Apply a function to raw observations, as normalized batches small enough to have this many actions a row."""
        self._share_temperature()
        # However few actions are asked for, a resampled policy weighs a whole pool.
        chunks = split_batch(obs, self.observation_space, rows_at_once(self.policy, max(n_actions, ACTIONS_PER_PREDICTION)))
        batch_shape = self._batch_shape(obs)
        # Without the entries that only the critics see, the actor can still be asked.
        with_critic = all(key in obs for key in self.policy.critic_only_keys)
        context = make_context(self.policy, obs, math.prod(batch_shape), state, None, masks, with_critic)

        def results() -> Iterator[np.ndarray]:
            stop = 0
            for chunk in chunks:
                inputs = self._inputs(chunk)
                start, stop = stop, stop + n_rows(inputs)
                yield function(context.rows(slice(start, stop)).perceive(self.policy, inputs)[0])

        self.policy.set_training_mode(False)
        with th.no_grad(), inferring(), self._controller.drawing_aside():
            joined = join_results(results(), math.prod(batch_shape))
        return joined.reshape(batch_shape + joined.shape[1:])

    def _batch_shape(self, obs: Observation) -> tuple[int, ...]:
        """(B,), or () for a single observation."""
        size = batch_size(obs, self.observation_space)
        return () if size is None else (size,)

    def _for_each_action(
        self, function: Callable[[PyTorchObs, th.Tensor], th.Tensor], obs: Observation, actions: Any, state: Any, masks: Any
    ) -> np.ndarray:
        """Apply a function, from observations and coded actions (B, N, A) to (B, N), to raw ones and the env's actions."""
        codec, batch_shape = make_codec(self.action_space), self._batch_shape(obs)
        actions = codec.as_array(actions)
        shape = actions.shape[: actions.ndim - len(codec.shape)]
        if actions.shape != (*shape, *codec.shape) or shape[: len(batch_shape)] != batch_shape:
            expected = (*batch_shape, *codec.shape)
            raise ValueError(f"actions must have shape {expected}, or a further axis for N of them, not {actions.shape}.")
        stored = codec.from_env(actions).reshape(*(batch_shape or (1,)), -1, math.prod(codec.shape)).astype(np.float32)
        remaining = th.as_tensor(stored, device=self.device)

        def apply(chunk: PyTorchObs) -> np.ndarray:
            nonlocal remaining
            own, remaining = remaining.tensor_split([n_rows(chunk)])
            # One observation alone can have more actions than fit.
            values = (
                function(chunk, codec.encode(part)).T.cpu().numpy() for part in own.split(rows_at_once(self.policy, 1), 1)
            )
            return join_results(values, own.shape[1]).T

        return self._in_chunks(apply, obs, stored.shape[1], state, masks).reshape(shape)
