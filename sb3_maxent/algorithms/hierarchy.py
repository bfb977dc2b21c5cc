"""Hierarchies of latent-space policies (Haarnoja et al., 2018), and of skills (Eysenbach et al., 2019)."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs, RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import nn

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.lower_levels import Blueprint, blueprints_of, build_levels, copy_weights, open_lower_level
from sb3_maxent.algorithms.sac import SAC, usual_actor
from sb3_maxent.algorithms.watching import notice_playing
from sb3_maxent.buffers.holds import HoldCollector
from sb3_maxent.checks import check_count, check_number
from sb3_maxent.learning.values import UniformPriorValue, Value
from sb3_maxent.networks.actors import Actor
from sb3_maxent.networks.actors.upper import UPPER_ACTORS
from sb3_maxent.networks.levels import LevelStack, SkillLevel, is_part_of
from sb3_maxent.observations import Observation, n_rows
from sb3_maxent.spaces import ActionCodec, make_codec

# What each level was given at the last step (n_envs, L, A), and the steps since the top level's decision (n_envs,).
HoldState = tuple[np.ndarray, np.ndarray]


class HierarchicalSAC(SAC):
    """
    SAC on the latent space of frozen lower levels. Its entropy bonus is -KL(π ‖ N(0, I)), and it starts at that prior.
    Above a ``DIAYN`` it is discrete SAC on the skills, whose prior is uniform.

    Timesteps count steps of the environment, but ``gamma``, ``train_freq``, ``n_steps`` and ``buffer_size`` count this level's
    decisions. With latents, ``target_entropy`` is minus the KL divergence to aim at. Further arguments are those of ``SAC``.

    :param policy: LatentSpacePolicy for a flow; MlpPolicy, CnnPolicy or MultiInputPolicy for a Gaussian or for skills
    :param env: This level's environment, or its Gymnasium id. Its observations must include those of the lower levels.
    :param lower_level: A model with a ``LatentSpacePolicy``, a ``DIAYN``, or a hierarchy; or the path of its zip, checkpoints
        or Zoo run. It is copied, and saved with this model.
    :param latent_hold: Decisions of the level below for which each latent or skill is kept. Their rewards are summed.
    """

    _collects_with_predict = _has_all_features = False
    _private_params = (*SAC._private_params, "lower_level", "_hold_queues")

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        lower_level: MaxEntAlgorithm | str | Path | None = None,
        latent_hold: int = 1,
        **kwargs: Any,
    ) -> None:
        self.lower_level = lower_level
        self.latent_hold = latent_hold
        # How to rebuild each frozen level, from the lowest up. Their weights are in ``lower_levels``.
        self._blueprints: list[Blueprint] = []
        self._hold_state: HoldState | None = None
        self._hold_queues: list[list[dict[str, Any]]] = []
        super().__init__(policy, env, *args, **kwargs)

    def _setup_model(self) -> None:
        self.latent_hold = check_count("latent_hold", self.latent_hold)
        self._check_raw_observations(self.env)
        self._setup_lower_levels()
        if not self._hold_queues:
            self._last_obs = None  # A zip lacks the steps of the holds under way, so they cannot go on.
        self._env_codec = make_codec(self.action_space)
        super()._setup_model()
        if not self._chooses_skills:
            check_number("target_entropy, which is minus a KL divergence here,", self.target_entropy, high=0, ends="()")
        if isinstance(self.replay_buffer, HerReplayBuffer):
            self._check_goals_can_be_replaced()
        if not all(is_part_of(space, self.actor.observation_space) for space in self.lower_levels.observed):
            raise ValueError("A lower level observes one of the critic_only_keys. Train it with the same critic_only_keys.")

    def _setup_lower_levels(self) -> None:
        """A loaded model has its blueprints already, and ``load`` fills in the weights."""
        if self._blueprints and self.lower_level is not None and "lower_level" in (self._overridden or ()):
            warnings.warn(
                "A saved hierarchy keeps the levels that it was trained on, so lower_level is not read.", stacklevel=2
            )
        lower = None if self._blueprints else open_lower_level(self.lower_level, self.observation_space, self.action_space)
        self._blueprints = self._blueprints if lower is None else blueprints_of(lower)
        self.lower_levels = build_levels(self._blueprints, self.latent_hold).to(self.device)
        if lower is not None:
            copy_weights(lower, self.lower_levels)
        self.lower_level = str(self.lower_level) if isinstance(self.lower_level, str | Path) else None

    def _check_goals_can_be_replaced(self) -> None:
        if self._period > 1:
            raise ValueError("Hindsight replay cannot recompute a sum of rewards. Use latent_hold=1 on every level.")
        if any("desired_goal" in getattr(space, "spaces", {}) for space in self.lower_levels.observed):
            raise ValueError(
                "A lower level observes the goal, so under another goal a stored latent would mean another action. "
                "For hindsight replay, train the lower levels without 'desired_goal'."
            )

    @staticmethod
    def _check_raw_observations(env: GymEnv | None) -> None:
        normalizer = unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None
        if normalizer is not None and normalizer.norm_obs:
            raise ValueError(
                "The lower levels need raw observations, which they normalize themselves. Use VecNormalize(norm_obs=False), "
                'or in the Zoo normalize: "dict(norm_obs=False)".'
            )

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        self._check_raw_observations(env)
        super().set_env(env, force_reset)

    def _policy_spaces(self) -> tuple[spaces.Space, spaces.Space]:
        return self.observation_space, self.lower_levels.choice_space

    def _default_actor(self) -> type[Actor]:
        return usual_actor(self.lower_levels.choice_space)

    def _make_value(self) -> Value:
        if self._chooses_skills:
            return UniformPriorValue(self.actor, self.critic_target, self.n_target_critics)
        return super()._make_value()

    def _action_meaning(self) -> str:
        choices = "skills" if self._chooses_skills else f"latents of {len(self._blueprints)} lower levels"
        return f"{choices}, held for {self._period} steps"

    def _policy_arguments(self) -> dict[str, Any]:
        arguments = super()._policy_arguments()
        if self._chooses_skills and arguments["actor_class"] is not self._default_actor():
            raise ValueError("Above a DIAYN, a level chooses among skills. Use MlpPolicy, CnnPolicy or MultiInputPolicy.")
        actor_class = UPPER_ACTORS.get(arguments["actor_class"])
        if actor_class is None or self.use_sde:
            raise ValueError(
                f"A level must be invertible, which {'gSDE' if self.use_sde else arguments['actor_class'].__name__} is not. "
                "Use LatentSpacePolicy or MlpPolicy, and action_smoothing for persistent noise."
            )
        return arguments | {"actor_class": actor_class}

    @property
    def _chooses_skills(self) -> bool:
        return isinstance(self.lower_levels, SkillLevel)

    @property
    def _period(self) -> int:
        """Steps of the environment in one decision of this level."""
        return self.lower_levels.periods[-1]

    def predict(  # type: ignore[override]
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """
        The environment's action for raw observations.

        :param observation: One observation, or a batch
        :param state: What the last call returned: the held latents or skills. Without it every level decides anew.
        :param episode_start: Which observations begin an episode, and so end a hold
        :param deterministic: Whether the top level chooses its deterministic latent or skill
        """
        notice_playing(self, observation, episode_start)
        obs, is_batch = self.policy.obs_to_tensor(observation)
        choices = super().predict(observation, deterministic=deterministic)[0]
        actions, state = self._descend(obs, choices, state, episode_start)
        return actions if is_batch else actions[0], state

    def _descend(self, obs: PyTorchObs, choices: np.ndarray, state: Any, starts: Any) -> tuple[np.ndarray, HoldState]:
        """Take one step of all lower levels, with the top level's ``choices`` wherever a hold has ended."""
        chosen = self.policy.codec.encode(th.as_tensor(choices, device=self.device).reshape(n_rows(obs), -1))
        shape = (len(chosen), len(self._blueprints), chosen.shape[1])
        held, ages = (np.zeros(shape, np.float32), np.zeros(len(chosen), int)) if state is None else state
        if held.shape != shape:
            raise ValueError(f"state belongs to {len(held)} observations, not to these {len(chosen)}. Start with state=None.")
        ages = ages if starts is None else np.where(starts, 0, ages)
        with th.no_grad():
            coded, held = self.lower_levels.step(obs, chosen, *(th.as_tensor(x, device=self.device) for x in (held, ages)))
        stored = self._env_codec.decode(coded).cpu().numpy().reshape(-1, *self._env_codec.shape)
        return self._env_codec.to_env(stored), (held.cpu().numpy(), (ages + 1) % self._period)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        # No uniform warm-up: until its first update the actor is the prior.
        choices, stored = super()._sample_action(0, action_noise, n_envs)
        actions, self._hold_state = self._descend(self._acting_observations(), choices, self._hold_state, None)
        return actions, stored

    def _store_transition(  # type: ignore[override]
        self, replay_buffer: ReplayBuffer, action: np.ndarray, new_obs: Any, reward: np.ndarray, dones: np.ndarray, infos: list
    ) -> None:
        assert self._hold_state is not None
        self._hold_state[1][dones] = 0
        holds = HoldCollector(self._hold_queues, self._period)
        target: Any = holds if self._period > 1 else replay_buffer
        super()._store_transition(target, action, new_obs, reward, dones, infos)
        holds.flush(replay_buffer)

    def _on_new_episodes(self) -> None:
        self._hold_state, self._hold_queues = None, [[] for _ in range(self.n_envs)]

    def collect_rollouts(  # type: ignore[override]
        self, env: VecEnv, callback: BaseCallback, train_freq: TrainFreq, *args: Any, **kwargs: Any
    ) -> RolloutReturn:
        """``train_freq``, and the length of the rollout that ``gradient_steps=-1`` follows, count decisions."""
        if train_freq.unit == TrainFrequencyUnit.STEP:
            train_freq = train_freq._replace(frequency=train_freq.frequency * self._period)
        rollout = super().collect_rollouts(env, callback, train_freq, *args, **kwargs)
        return rollout._replace(episode_timesteps=math.ceil(rollout.episode_timesteps / self._period))

    def _step_discount(self) -> float:
        return self.gamma ** (1 / self._period)

    def _actions_for_latents(self, obs: PyTorchObs, latents: th.Tensor) -> th.Tensor:
        return self.lower_levels(obs, latents)

    def _latents_for_actions(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        return self.lower_levels.invert(obs, actions)

    def _greedy_network(self) -> nn.Module:
        return GreedyHierarchy(super()._greedy_network(), self.policy.codec, self.lower_levels, self._env_codec)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_env_codec"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "lower_levels"], variables


class GreedyHierarchy(nn.Module):
    """Observations -> stored actions, with every level deciding anew."""

    def __init__(self, top: nn.Module, top_codec: ActionCodec, below: LevelStack | SkillLevel, env_codec: ActionCodec) -> None:
        super().__init__()
        self.top, self.top_codec, self.below, self.env_codec = top, top_codec, below, env_codec

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        choices = self.top_codec.encode(self.top(obs)).unsqueeze(1)
        return self.env_codec.decode(self.below(obs, choices).squeeze(1))
