"""Ask a model for its Q-values, soft values, samples and densities, in NumPy and in the environment's units."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent.algorithms.updating import UpdatingAlgorithm
from sb3_maxent.checks import check_count
from sb3_maxent.observations import Observation, n_rows
from sb3_maxent.spaces import make_codec


class InspectableAlgorithm(UpdatingAlgorithm):
    """
    The inspection methods. Each takes one raw observation or a batch, applies the normalization that training used, and
    leaves training's random generators as they were.
    """

    # The VecNormalize of the last call to ``learn``. It is saved with the model, without its env.
    _normalizer: VecNormalize | None = None
    _side_rng: np.random.Generator

    def q_values(self, obs: Observation, actions: np.ndarray) -> np.ndarray:
        """
        The lowest of the critics' soft Q-values, in units of the environment's reward.

        :param obs: One observation, or a batch of B
        :param actions: One action or N for each observation
        :return: One value for each action
        """
        with self._inspecting(obs) as (obs_tensor, batch_shape):
            coded, shape = self._coded(actions, batch_shape)
            choices, _ = self._choices_behind(obs_tensor, coded)
            q_values = self.critic.values(self.critic.features(obs_tensor), choices).amin(0)
        return q_values.cpu().numpy().reshape(shape) * self._reward_unit()

    def soft_value(self, obs: Observation, n_samples: int = 64) -> np.ndarray:
        """
        The expected discounted sum of rewards and entropy bonuses, in units of the environment's reward.
        As in training, entropy is that of actions scaled to [-1, 1].

        :param obs: One observation, or a batch
        :param n_samples: Number of continuous actions in each state's estimate
        """
        with self._inspecting(obs) as (obs_tensor, batch_shape):
            values = self._estimate_soft_value(obs_tensor, check_count("n_samples", n_samples, low=2))
        return values.cpu().numpy().reshape(batch_shape) * self._reward_unit()

    def sample_actions(self, obs: Observation, n: int) -> np.ndarray:
        """
        Independent draws from the policy.

        :param obs: One observation, or a batch of B
        :param n: Number of actions for each
        :return: (n, ...) or (B, n, ...)
        """
        codec, n = make_codec(self.action_space), check_count("n", n)
        with self._inspecting(obs) as (obs_tensor, batch_shape):
            choices = self.actor.draw(self.actor.features(obs_tensor), n).actions
            stored = codec.decode(self._actions_from(obs_tensor, choices))
        return codec.to_env(stored.cpu().numpy().reshape(*batch_shape, n, *codec.shape))

    def log_prob(self, obs: Observation, actions: np.ndarray) -> np.ndarray:
        """
        The policy's log density per unit of the environment's actions, or its log probability if they are discrete.

        :param obs: One observation, or a batch of B
        :param actions: One action or N for each observation
        """
        with self._inspecting(obs) as (obs_tensor, batch_shape):
            coded, shape = self._coded(actions, batch_shape)
            choices, log_det = self._choices_behind(obs_tensor, coded)
            log_prob = self.actor.log_prob(self.actor.features(obs_tensor), choices) + log_det
        log_prob = log_prob.cpu().numpy().reshape(shape) - make_codec(self.action_space).log_scale
        if isinstance(space := self.action_space, spaces.Box):
            actions = np.asarray(actions, space.dtype)
            is_inside = ((space.low <= actions) & (actions <= space.high)).reshape(*shape, -1).all(-1)
            return np.where(is_inside, log_prob, -np.inf)[()]
        return log_prob

    def _policy_input(self, obs: Observation) -> tuple[PyTorchObs, bool]:
        """The tensors that the networks read for normalized observations, and whether those were a batch."""
        return self.policy.obs_to_tensor(obs)

    def _actions_from(self, obs: PyTorchObs, choices: th.Tensor) -> th.Tensor:
        """The coded actions (B, N, A) that the actor's choices lead to. Only in a hierarchy do the two differ."""
        return choices

    def _choices_behind(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor | float]:
        """The inverse of ``_actions_from``, and the log determinant of its Jacobian, (B, N)."""
        return actions, 0.0

    @property
    def _active_normalizer(self) -> VecNormalize | None:
        """The env's normalization, or else the one that was saved with the model."""
        return self._vec_normalize_env or self._normalizer

    def _setup_normalizer(self) -> None:
        """A VecNormalize that was unpickled without an env lacks two attributes, and could not be saved again."""
        if self._normalizer is not None and self._normalizer.venv is None:
            vars(self._normalizer).update(class_attributes={}, returns=np.zeros(self.n_envs))

    def _estimate_soft_value(self, obs: PyTorchObs, n_samples: int) -> th.Tensor:
        """V under the online networks, (B,)."""
        sample = self.actor.sample(self.actor.features(obs), n_samples)
        q_values = self.critic.values(self.critic.features(obs), sample.actions).amin(0)
        return sample.expect(q_values) + self._temperature() * sample.entropy()

    @contextmanager
    def _side_randomness(self) -> Iterator[None]:
        """Inside, PyTorch draws from a stream that training does not use."""
        with th.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            seed = int(self._side_rng.integers(2**62))
            th.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                with th.cuda.device(self.device):
                    th.cuda.manual_seed(seed)
            yield

    @contextmanager
    def _inspecting(self, obs: Observation) -> Iterator[tuple[PyTorchObs, tuple[int, ...]]]:
        """Give the observations as a batch of tensors, and the shape of that batch: (B,), or () for a single one."""
        normalizer = self._active_normalizer
        obs_tensor, is_batch = self._policy_input(obs if normalizer is None else normalizer.normalize_obs(obs))
        self.policy.set_training_mode(False)
        with th.no_grad(), self._side_randomness():
            yield obs_tensor, (n_rows(obs_tensor),) if is_batch else ()

    def _coded(self, actions: np.ndarray, batch_shape: tuple[int, ...]) -> tuple[th.Tensor, tuple[int, ...]]:
        """Env actions as coded ones (B, N, A), and the shape of one result for each."""
        codec, actions = make_codec(self.action_space), np.asarray(actions)
        shape = actions.shape[: actions.ndim - len(codec.shape)]
        if actions.shape != (*shape, *codec.shape) or shape[: len(batch_shape)] != batch_shape:
            expected = (*batch_shape, *codec.shape)
            raise ValueError(f"actions must have shape {expected}, or a further axis for N of them, not {actions.shape}.")
        stored = codec.from_env(actions).reshape(*(batch_shape or (1,)), -1, int(np.prod(codec.shape)))
        return codec.encode(th.as_tensor(stored.astype(np.float32), device=self.device)), shape

    def _reward_unit(self) -> float:
        """How much of the environment's reward one unit of the critic is."""
        normalizer = self._active_normalizer
        return (1.0 if normalizer is None else float(normalizer.unnormalize_reward(np.ones(())))) / self._reward_factor()
