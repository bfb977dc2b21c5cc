"""The frozen levels of a hierarchy, which turn the top level's choice into an action."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.functional.densities import standard_normal_log_prob, tanh_log_det, unsquash
from sb3_maxent.networks.actors import FlowActor, GaussianActor
from sb3_maxent.networks.actors.upper import LATENT_SCALE, PRIOR_LOG_STD
from sb3_maxent.networks.normalization import FrozenNormalization
from sb3_maxent.networks.skills import SKILL_KEY, with_skill
from sb3_maxent.observations import Moments, map_parts

# Where a goal env keeps what a task without goals would observe.
BODY_KEY = "observation"


def is_part_of(part: spaces.Space, whole: spaces.Space) -> bool:
    """Whether ``visible_part`` can take observations of ``part`` from those of ``whole``."""
    if isinstance(whole, spaces.Dict):
        wanted = part.spaces if isinstance(part, spaces.Dict) else {BODY_KEY: part}
        return all(key in whole.spaces and is_part_of(space, whole[key]) for key, space in wanted.items())
    if isinstance(part, spaces.Box) and isinstance(whole, spaces.Box):
        return part.shape == whole.shape or (len(part.shape) == len(whole.shape) == 1 and part.shape < whole.shape)
    return part == whole


def visible_part(obs: Any, part: spaces.Space) -> PyTorchObs:
    """The keys and leading entries of a batch of observations that belong to ``part``."""
    if isinstance(part, spaces.Dict):
        return {key: visible_part(obs[key], space) for key, space in part.items()}  # type: ignore[misc]
    obs = obs[BODY_KEY] if isinstance(obs, dict) else obs
    return obs[:, : part.shape[0]] if isinstance(part, spaces.Box) and len(part.shape) == 1 else obs


class Level(nn.Module):
    """
    An invertible actor, which sees its part of the raw observations through its own normalization.

    :param actor: The trained actor
    :param moments: The normalization that it was trained with
    """

    def __init__(self, actor: FlowActor | GaussianActor, moments: Moments) -> None:
        super().__init__()
        self.actor = actor
        self.normalization = FrozenNormalization(moments)

    def _features(self, obs: PyTorchObs) -> th.Tensor:
        return self.actor.features(self.normalization(visible_part(obs, self.actor.observation_space)))

    def forward(self, obs: PyTorchObs, above: th.Tensor) -> th.Tensor:
        """The u of the level above (B, N, A) -> this level's u."""
        return self.actor.transform(self._features(obs), LATENT_SCALE * above)[0]

    def invert(self, obs: PyTorchObs, own: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The inverse of ``forward``, and the log determinant of its Jacobian, (B, N)."""
        latent, log_prob = self.actor.invert(self._features(obs), own)
        return latent / LATENT_SCALE, log_prob - standard_normal_log_prob(latent) + PRIOR_LOG_STD * own.shape[-1]


class LevelStack(nn.Module):
    """
    a = tanh F_0(F_1(… F_n(h; s) …; s); s). Only the lowest level squashes.

    :param levels: The levels, from the lowest up
    :param holds: For each, how many of its decisions share one latent from above
    """

    def __init__(self, levels: Sequence[Level], holds: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(levels)
        # The same in steps of the environment.
        self.periods = list(accumulate(holds, mul))
        self.observed = [level.actor.observation_space for level in levels]
        self.choice_space = spaces.Box(-1.0, 1.0, (levels[0].actor.codec.dim,), np.float32)
        self.requires_grad_(False).eval()

    def forward(self, obs: PyTorchObs, choices: th.Tensor) -> th.Tensor:
        """The top actor's choices (B, N, A) -> coded actions, at a step at which all levels decide."""
        values = unsquash(choices)
        for level in reversed(self.levels):
            values = level(obs, values)
        return values.tanh()

    def invert(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The inverse of ``forward``, and the log determinant of its Jacobian, (B, N)."""
        values = unsquash(actions)
        log_det = -tanh_log_det(values)
        for level in self.levels:
            values, level_log_det = level.invert(obs, values)  # type: ignore[operator]
            log_det = log_det + level_log_det
        return values.tanh(), log_det + tanh_log_det(values)

    def step(self, obs: PyTorchObs, choice: th.Tensor, held: th.Tensor, ages: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """
        :param obs: B raw observations
        :param choice: What the top actor would choose now, (B, A)
        :param held: The u that each level was given at the last step, (B, L, A)
        :param ages: Steps since the top actor's last decision, (B,). At 0 everything that was held is replaced.
        :return: The coded actions (B, A), and the new ``held``
        """
        values, held = unsquash(choice), held.clone()
        for index, level in reversed(list(enumerate(self.levels))):
            is_due = ages % self.periods[index] == 0
            held[:, index] = values.where(is_due[:, None], held[:, index])
            values = level(obs, held[:, index, None]).squeeze(1)
        return values.tanh(), held


class SkillLevel(nn.Module):
    """
    A ``DIAYN``'s policy, which takes the deterministic action of the chosen skill. Its methods are those of ``LevelStack``,
    with one-hot skills for the choices.

    :param policy: The trained policy. Some actors need its critics to choose that action.
    :param observed: What it observes, apart from the skill
    :param moments: The normalization that it was trained with
    :param hold: Steps for which a skill is kept
    """

    def __init__(self, policy: Any, observed: spaces.Space, moments: Moments, hold: int) -> None:
        super().__init__()
        self.policy, self.normalization = policy, FrozenNormalization(moments)
        self.observed, self.periods = [observed], [hold]
        self.choice_space = spaces.Discrete(policy.observation_space[SKILL_KEY].shape[0])
        self.requires_grad_(False).eval()

    def forward(self, obs: PyTorchObs, choices: th.Tensor) -> th.Tensor:
        _, n_choices, n_skills = choices.shape
        seen = self.normalization(visible_part(obs, self.observed[0]))
        repeated = map_parts(lambda part: part.repeat_interleave(n_choices, dim=0), seen)
        actions = self.policy.greedy_actions(with_skill(repeated, choices.argmax(-1).flatten(), n_skills))
        return actions.reshape(-1, n_choices, actions.shape[-1])

    def invert(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        raise ValueError(
            "Above a DIAYN, Q and the policy are functions of the skill, which an action does not tell. "
            "model.policy.predict gives the skill, and model.soft_value the state's value."
        )

    def step(self, obs: PyTorchObs, choice: th.Tensor, held: th.Tensor, ages: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        held = th.where(ages[:, None, None] == 0, choice.unsqueeze(1), held)
        return self(obs, held).squeeze(1), held
