"""How the algorithms act in the environment and fill their replay buffer."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import Space, spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.algorithms.reward_scaling import ReturnScale
from sb3_maxent.errors import NonFiniteError
from sb3_maxent.networks.actors import Actor, ContinuousActor
from sb3_maxent.observations import check_from_env, is_finite, standard_arrays
from sb3_maxent.policies import MaxEntPolicy
from sb3_maxent.spaces import check_observation_space, make_codec

DIVERGENCE_ADVICE = "Training diverged. Lower learning_rate, or scale down large rewards and observations (VecNormalize)."


class CollectingAlgorithm(OffPolicyAlgorithm):
    """SB3's collection loop, with a lean way to act, action smoothing, and a check that all data is finite."""

    policy: MaxEntPolicy
    actor: Actor
    action_smoothing: float
    reward_scale: float | str
    _return_scale: ReturnScale
    # The actor's noise in each env, (n_envs, noise_dim), carried from step to step by action smoothing.
    _smoothed_noise: np.ndarray | None = None

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        # Every env passes through here before SB3's own assertions see it.
        if isinstance(getattr(env, "observation_space", None), Space):
            check_observation_space(env.observation_space)
            make_codec(env.action_space)
        return OffPolicyAlgorithm._wrap_env(env, verbose, monitor_wrapper)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        codec = self.actor.codec
        if self.num_timesteps < learning_starts and not (self.use_sde and self.use_sde_at_warmup):
            stored = codec.from_env(np.array([self.action_space.sample() for _ in range(n_envs)]))
        else:
            stored = self._explore().reshape(n_envs, *codec.shape)
        if action_noise is not None:
            stored = np.clip(stored + _shaped_like(action_noise(), stored), -1, 1)
        return codec.to_env(stored), stored

    def _explore(self) -> np.ndarray:
        with th.no_grad():
            features = self.actor.features(self._acting_observations())
            if self.action_smoothing > 0 and isinstance(self.actor, ContinuousActor):
                actions = self.actor.act(features, th.as_tensor(self._next_noise(self.actor.noise_dim), device=self.device))
            else:
                actions = self.actor.explore(features)
            stored = self.actor.codec.decode(actions).cpu().numpy()
        if not is_finite(stored):
            self._check_from_env("observation", self._last_obs)
            raise NonFiniteError("action", self.num_timesteps, DIVERGENCE_ADVICE)
        return stored

    def _acting_observations(self) -> PyTorchObs:
        """What the actor sees of the envs now."""
        return obs_as_tensor(standard_arrays(self._last_obs), self.device)

    def _next_noise(self, noise_dim: int) -> np.ndarray:
        """z ← ρ z + √(1 - ρ²) ε, which stays standard normal and has correlation ρ^k at lag k."""
        noise = np.random.standard_normal((self.n_envs, noise_dim)).astype(np.float32)
        if self._smoothed_noise is not None and self._smoothed_noise.shape == noise.shape:
            noise = self.action_smoothing * self._smoothed_noise + math.sqrt(1 - self.action_smoothing**2) * noise
        self._smoothed_noise = noise
        return noise

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray | dict[str, np.ndarray],
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        self._check_from_env("observation", new_obs)
        self._check_from_env("reward", reward if self._vec_normalize_env is None else self._vec_normalize_env.old_reward)
        for index in dones.nonzero()[0]:
            self._check_from_env("observation", infos[index].get("terminal_observation", 0))
            if self._smoothed_noise is not None and len(self._smoothed_noise) == len(dones):
                self._smoothed_noise[index] = np.random.standard_normal(self._smoothed_noise.shape[1])
        if self.reward_scale == "auto":
            truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos])
            self._return_scale.update(reward, dones, truncated, self._step_discount())
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)

    def _step_discount(self) -> float:
        """The discount for one step of the environment."""
        return self.gamma

    def _reward_factor(self) -> float:
        return self._return_scale.factor if isinstance(self.reward_scale, str) else self.reward_scale

    def _check_from_env(self, quantity: str, value: Any) -> None:
        check_from_env(quantity, value, self.num_timesteps)

    def _check_exploration(self) -> None:
        if not isinstance(self.action_space, spaces.Box) and (self.action_noise is not None or self.action_smoothing > 0):
            raise ValueError(
                "action_noise and action_smoothing need continuous actions. Raise the temperature to explore more."
            )
        # SB3's noises keep their mean in this attribute.
        n_entries, action_size = np.size(getattr(self.action_noise, "_mu", 0)), math.prod(self.actor.codec.shape)
        if n_entries not in (1, action_size):
            raise ValueError(f"action_noise has {n_entries} entries, but an action has {action_size}. Give it that many.")
        if self.use_sde and self.action_smoothing > 0:
            raise ValueError("use_sde and action_smoothing both replace the actor's noise. Choose one.")


def _shaped_like(noise: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Noise for matrix-shaped actions may be given flat."""
    return noise.reshape(actions.shape) if noise.size == actions.size else noise
