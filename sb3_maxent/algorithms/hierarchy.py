"""Hierarchies of latent-space policies (Haarnoja, Hartikainen, Abbeel and Levine, 2018)."""

import math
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

from sb3_maxent.algorithms.arguments import special_features
from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.sac import SAC
from sb3_maxent.buffers.holds import HoldCollector
from sb3_maxent.checks import check_count, check_number
from sb3_maxent.networks.actors import FlowActor
from sb3_maxent.networks.actors.upper import UPPER_ACTORS, UpperActor
from sb3_maxent.networks.levels import Level, LevelStack, is_part_of
from sb3_maxent.networks.normalization import observation_moments
from sb3_maxent.observations import Observation
from sb3_maxent.saving.finding import open_model
from sb3_maxent.spaces import make_codec

# What each level was given at the last step (n_envs, L, A), and the steps since the top level's decision (n_envs,).
HoldState = tuple[np.ndarray, np.ndarray]


class HierarchicalSAC(SAC):
    """
    SAC on the latent space of frozen lower levels. Its entropy bonus is -KL(π ‖ N(0, I)), and it starts at that prior.

    Timesteps count steps of the environment, but ``gamma``, ``train_freq``, ``n_steps`` and ``buffer_size`` count this level's
    decisions. ``target_entropy`` is minus the KL divergence to aim at. Further arguments are those of ``SAC``.

    :param policy: LatentSpacePolicy for a flow; MlpPolicy, CnnPolicy or MultiInputPolicy for a Gaussian
    :param env: This level's environment, or its Gymnasium id. Its observations must include those of the lower levels.
    :param lower_level: A model with a ``LatentSpacePolicy``, or a hierarchy; or the path of its zip, checkpoints or Zoo run.
        It is copied, and saved with this model.
    :param latent_hold: Decisions of the level below for which each latent is kept. Their rewards are summed.
    """

    actor: UpperActor
    _collects_with_predict = _has_all_features = False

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
        self._blueprints: list[dict[str, Any]] = []
        self._hold_state: HoldState | None = None
        self._hold_queues: list[list[dict[str, Any]]] = []
        super().__init__(policy, env, *args, **kwargs)

    def _setup_model(self) -> None:
        self.latent_hold = check_count("latent_hold", self.latent_hold)
        self._check_raw_observations(self.env)
        weights = None if self._blueprints else self._adopt_lower_level()
        self.lower_level = str(self.lower_level) if isinstance(self.lower_level, str | Path) else None
        holds = [blueprint["latent_hold"] for blueprint in self._blueprints[1:]] + [self.latent_hold]
        levels = [_build_level(blueprint) for blueprint in self._blueprints]
        self.lower_levels = LevelStack(levels, holds).to(self.device)
        for level, state in zip(levels, weights or [], strict=False):
            level.actor.load_state_dict(state)
        self._env_codec = make_codec(self.action_space)
        super()._setup_model()
        check_number("target_entropy, which is minus a KL divergence here,", self.target_entropy, high=0, ends="()")
        if isinstance(self.replay_buffer, HerReplayBuffer):
            self._check_goals_can_be_replaced()
        if not all(is_part_of(level.actor.observation_space, self.actor.observation_space) for level in levels):
            raise ValueError("A lower level observes one of the critic_only_keys. Train it with the same critic_only_keys.")

    def _check_goals_can_be_replaced(self) -> None:
        if self._period > 1:
            raise ValueError("Hindsight replay cannot recompute a sum of rewards. Use latent_hold=1 on every level.")
        if any("desired_goal" in getattr(blueprint["spaces"][0], "spaces", {}) for blueprint in self._blueprints):
            raise ValueError(
                "A lower level observes the goal, so under another goal a stored latent would mean another action. "
                "For hindsight replay, train the lower levels without 'desired_goal'."
            )

    def _adopt_lower_level(self) -> list[dict[str, th.Tensor]]:
        """Note the blueprints of all levels in ``lower_level``, and return their actors' weights."""
        lower = self._open_lower_level()
        if lower.action_space != self.action_space:
            raise ValueError(f"lower_level acts in {lower.action_space}, but the env in {self.action_space}. They must agree.")
        if not is_part_of(lower.observation_space, self.observation_space):
            raise ValueError(
                f"lower_level observes {lower.observation_space}, which is not a part of {self.observation_space}. "
                "Keep its entries first and its keys, and append what the new task adds."
            )
        blueprint = {
            "policy_class": lower.policy_class,
            "spaces": lower._policy_spaces(),
            "policy_kwargs": lower._policy_arguments(),
            "moments": observation_moments(lower._active_normalizer),
            "latent_hold": getattr(lower, "latent_hold", 1),
        }
        is_hierarchy = isinstance(lower, HierarchicalSAC)
        self._blueprints = [*(lower._blueprints if is_hierarchy else []), blueprint]
        below = [level.actor for level in lower.lower_levels.levels] if is_hierarchy else []
        return [actor.state_dict() for actor in (*below, lower.actor)]

    def _open_lower_level(self) -> Any:
        lower = self.lower_level
        if isinstance(lower, str | Path):
            lower = open_model(lower)
        if not isinstance(lower, MaxEntAlgorithm):
            raise ValueError(
                f"lower_level must be a model with a LatentSpacePolicy, a hierarchy, or the path of one, not {lower!r}. "
                "In the Zoo, train with --algo sac_lsp first, and pass --hyperparams lower_level:\"'PATH'\"."
            )
        if features := special_features(lower):
            raise ValueError(f"lower_level has {' and '.join(features)}, which a level cannot have.")
        if not isinstance(lower.actor, FlowActor | UpperActor):
            raise ValueError(
                f"lower_level has a {type(lower.actor).__name__}. Train it with LatentSpacePolicy (--algo sac_lsp)."
            )
        if lower.policy.observation_space != lower.observation_space:
            raise ValueError("lower_level also observes a skill. Pass one skill's model, which extract_skill returns.")
        return lower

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
        return self.observation_space, spaces.Box(-1.0, 1.0, (self._env_codec.dim,), np.float32)

    def _action_meaning(self) -> str:
        return f"latents of {len(self._blueprints)} lower levels, held for {self._period} steps"

    def _policy_arguments(self) -> dict[str, Any]:
        arguments = super()._policy_arguments()
        actor_class = UPPER_ACTORS.get(arguments["actor_class"])
        if actor_class is None or self.use_sde:
            raise ValueError(
                f"A level must be invertible, which {'gSDE' if self.use_sde else arguments['actor_class'].__name__} is not. "
                "Use LatentSpacePolicy or MlpPolicy, and action_smoothing for persistent noise."
            )
        return arguments | {"actor_class": actor_class}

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
        :param state: What the last call returned: the held latents. Without it every level decides anew.
        :param episode_start: Which observations begin an episode, and so end a hold
        :param deterministic: Whether the top level chooses its deterministic latent
        """
        obs, is_batch = self.policy.obs_to_tensor(observation)
        choices = super().predict(observation, deterministic=deterministic)[0].reshape(-1, self._env_codec.dim)
        actions, state = self._descend(obs, choices, state, episode_start)
        return actions if is_batch else actions[0], state

    def _descend(self, obs: PyTorchObs, choices: np.ndarray, state: Any, starts: Any) -> tuple[np.ndarray, HoldState]:
        """Take one step of all lower levels, with the top level's ``choices`` (B, A) wherever a hold has ended."""
        shape = (len(choices), len(self._blueprints), choices.shape[1])
        held, ages = (np.zeros(shape, np.float32), np.zeros(len(choices), int)) if state is None else state
        if held.shape != shape:
            raise ValueError(f"state belongs to {len(held)} observations, not to these {len(choices)}. Start with state=None.")
        ages = ages if starts is None else np.where(starts, 0, ages)
        with th.no_grad():
            coded, held = self.lower_levels.step(
                obs, *(th.as_tensor(part, device=self.device) for part in (choices, held, ages))
            )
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
        return GreedyHierarchy(super()._greedy_network(), self.lower_levels)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_env_codec"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "lower_levels"], variables


class GreedyHierarchy(nn.Module):
    """Observations -> stored actions, with every level deciding anew."""

    def __init__(self, top: nn.Module, below: LevelStack) -> None:
        super().__init__()
        self.top, self.below = top, below
        self.codec = below.get_submodule("levels.0.actor").codec

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.codec.decode(self.below(obs, self.top(obs).unsqueeze(1)).squeeze(1))  # type: ignore[union-attr,operator]


def _build_level(blueprint: dict[str, Any]) -> Level:
    policy = blueprint["policy_class"](*blueprint["spaces"], lambda _: 0.0, **blueprint["policy_kwargs"])
    return Level(policy.actor, blueprint["moments"])
