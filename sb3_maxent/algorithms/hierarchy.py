"""Hierarchies of latent-space policies (Haarnoja et al., 2018), and of skills (Eysenbach et al., 2019)."""

import math
import warnings
from pathlib import Path
from typing import Any, cast

from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_maxent.acting.levels import HoldController
from sb3_maxent.algorithms.arguments import special_features
from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.diayn import DIAYN
from sb3_maxent.algorithms.sac import SAC, usual_actor
from sb3_maxent.algorithms.shell import owned
from sb3_maxent.checks import check_count, check_number
from sb3_maxent.learning.values import UniformPriorValue, Value
from sb3_maxent.networks.actors import Actor, FlowActor
from sb3_maxent.networks.actors.upper import UPPER_ACTORS, UpperActor
from sb3_maxent.networks.levels import Level, LevelStack, SkillLevel, is_part_of
from sb3_maxent.replay.holds import HoldReplay
from sb3_maxent.replay.storage import Contents
from sb3_maxent.saving.finding import open_model

Blueprint = dict[str, Any]


class HierarchicalSAC(SAC):
    """
    SAC on the latent space of frozen lower levels. Its entropy bonus is -KL(π ‖ N(0, I)), and it starts at that prior.
    Above a ``DIAYN`` it is discrete SAC on the skills, whose prior is uniform.

    Timesteps count steps of the environment, but ``gamma``, ``train_freq``, ``n_steps`` and ``buffer_size`` count this level's
    decisions. With latents, ``target_entropy`` is minus the KL divergence to aim at. Further arguments are those of ``SAC``.
    The state of ``predict`` has the held latents or skills. Without it, and at an ``episode_start``, every level decides anew.

    :param policy: LatentSpacePolicy for a flow; MlpPolicy, CnnPolicy or MultiInputPolicy for a Gaussian or for skills
    :param env: This level's environment, or its Gymnasium id. Its observations must include those of the lower levels.
    :param lower_level: A model with a ``LatentSpacePolicy``, a ``DIAYN``, or a hierarchy; or the path of its zip, checkpoints
        or Zoo run. It is copied, and saved with this model.
    :param latent_hold: Decisions of the level below for which each latent or skill is kept. Their rewards are summed.
    """

    has_all_features = False
    lower_levels: LevelStack | SkillLevel = owned("controller", "levels")
    _hold_state = owned("controller", "holds")
    _hold_queues = owned("replay", "queues")
    _private_params = (*SAC._private_params, "lower_level", "_hold_queues")  # noqa: SLF001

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
        super().__init__(policy, env, *args, **kwargs)

    def _setup_model(self) -> None:
        self.latent_hold = check_count("latent_hold", self.latent_hold)
        self._check_raw_observations(self.env)
        self._setup_lower_levels()
        if not self._hold_queues:
            self._last_obs = None  # A zip lacks the steps of the holds under way, so they cannot go on.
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
        self._blueprints = self._blueprints if lower is None else lower.blueprints()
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

    def _make_controller(self) -> HoldController:
        below = dict(levels=self.lower_levels, action_space=self.action_space)
        return HoldController(self.policy, self._settings(), self.seed, **below)  # type: ignore[arg-type]

    def _make_replay(self) -> HoldReplay:
        return HoldReplay(self._settings(), self._contents(), length=self._period)

    def _contents(self) -> Contents:
        choices = "skills" if self._chooses_skills else f"latents of {len(self._blueprints)} lower levels"
        return super()._contents()._replace(meaning=f"{choices}, held for {self._period} steps")

    def blueprints(self) -> list[Blueprint]:
        [own] = super().blueprints()
        return [*self._blueprints, own | {"latent_hold": self.latent_hold}]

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

    def _planned_updates(self) -> int:
        """A decision lasts several steps, but an episode is as long as ever."""
        counts_episodes = self.gradient_steps >= 0 and cast(TrainFreq, self.train_freq).unit == TrainFrequencyUnit.EPISODE
        return super()._planned_updates() // (1 if counts_episodes else self._period)

    def collect_rollouts(  # type: ignore[override]
        self, env: VecEnv, callback: BaseCallback, train_freq: TrainFreq, *args: Any, **kwargs: Any
    ) -> RolloutReturn:
        """``train_freq``, and the length of the rollout that ``gradient_steps=-1`` follows, count decisions."""
        if train_freq.unit == TrainFrequencyUnit.STEP:
            train_freq = train_freq._replace(frequency=train_freq.frequency * self._period)
        rollout = super().collect_rollouts(env, callback, train_freq, *args, **kwargs)
        return rollout._replace(episode_timesteps=math.ceil(rollout.episode_timesteps / self._period))

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "lower_levels"], variables


def open_lower_level(lower: Any, observation_space: spaces.Space, action_space: spaces.Space) -> MaxEntAlgorithm:
    """The model that ``lower_level`` names, if it can serve in an env with these spaces."""
    if isinstance(lower, str | Path):
        lower = open_model(lower)
    if not isinstance(lower, MaxEntAlgorithm):
        raise ValueError(
            f"lower_level must be a model with a LatentSpacePolicy, a DIAYN, a hierarchy, or the path of one, not {lower!r}. "
            "In the Zoo, train with --algo sac_lsp first, and pass --hyperparams lower_level:\"'PATH'\"."
        )
    if features := special_features(lower):
        raise ValueError(f"lower_level has {' and '.join(features)}, which a level cannot have.")
    if isinstance(getattr(lower, "lower_levels", None), SkillLevel):
        raise ValueError("lower_level chooses among skills, so it has no latent for a further level to set.")
    if not (isinstance(lower, DIAYN) or isinstance(lower.actor, FlowActor | UpperActor)):
        raise ValueError(f"lower_level has a {type(lower.actor).__name__}. Train it with LatentSpacePolicy (--algo sac_lsp).")
    if lower.action_space != action_space:
        raise ValueError(f"lower_level acts in {lower.action_space}, but the env in {action_space}. They must agree.")
    if not is_part_of(lower.observation_space, observation_space):
        raise ValueError(
            f"lower_level observes {lower.observation_space}, which is not a part of {observation_space}. "
            "Keep its entries first and its keys, and append what the new task adds."
        )
    return lower


def build_levels(blueprints: list[Blueprint], latent_hold: int) -> LevelStack | SkillLevel:
    """Untrained levels, below one that holds its choices for ``latent_hold`` of their decisions."""
    policies = [plan["policy_class"](*plan["spaces"], lambda _: 0.0, **plan["policy_kwargs"]) for plan in blueprints]
    if "skills_observe" in (lowest := blueprints[0]):
        return SkillLevel(policies[0], lowest["skills_observe"], lowest["moments"], latent_hold)
    levels = [Level(policy.actor, plan["moments"]) for policy, plan in zip(policies, blueprints, strict=True)]
    return LevelStack(levels, [*(plan["latent_hold"] for plan in blueprints[1:]), latent_hold])


def copy_weights(lower: MaxEntAlgorithm, levels: LevelStack | SkillLevel) -> None:
    if isinstance(levels, SkillLevel):
        levels.policy.load_state_dict(lower.policy.state_dict())
        return
    below = lower.lower_levels.levels if hasattr(lower, "lower_levels") else []
    for source, level in zip([*below, lower], levels.levels, strict=True):
        level.get_submodule("actor").load_state_dict(source.actor.state_dict())
