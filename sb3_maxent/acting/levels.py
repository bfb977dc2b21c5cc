"""The controllers of policies that act through something: a skill that they are given, or the levels below them."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.acting.controller import Controller, State
from sb3_maxent.acting.step import Step
from sb3_maxent.checks import check_count
from sb3_maxent.networks.base_model import Model
from sb3_maxent.networks.levels import LevelStack, SkillLevel
from sb3_maxent.networks.skills import FixedSkill, with_skill
from sb3_maxent.observations import Observation, map_parts, n_rows
from sb3_maxent.spaces import ActionCodec, make_codec

SKILLS = "skills"


class SkillController(Controller):
    """
    Gives the policy a skill with each observation. A training episode's is random, and goes into its steps' columns.

    :param observation_space: The env's, without the skill
    :param n_skills: Number of skills
    """

    collects_with_predict = False

    def __init__(self, *args: Any, observation_space: spaces.Space, n_skills: int) -> None:
        super().__init__(*args)
        self.n_skills, self._reader = n_skills, Model(observation_space, spaces.Discrete(n_skills))
        #: The skill of each training env's episode, and the one that all other acting uses
        self.episode_skills = np.zeros(0, int)
        self.skill: int | None = None

    def restart(self) -> None:
        self.episode_skills = np.random.randint(self.n_skills, size=self.settings.n_envs)

    def advance(self, step: Step) -> Step:
        step = super().advance(step._replace(columns=step.columns | {SKILLS: self.episode_skills.copy()}))
        self.episode_skills[step.done] = np.random.randint(self.n_skills, size=step.done.sum())
        return step

    def _observe(self, obs: Observation) -> PyTorchObs:
        return with_skill(super()._observe(obs), th.as_tensor(self.episode_skills, device=self.settings.device), self.n_skills)

    def predict(self, obs: Observation, state: Any, starts: Any, deterministic: bool, masks: Any) -> tuple[Any, State]:
        """The state holds each observation's skill."""
        tensors, is_batch = self._reader.obs_to_tensor(obs)
        skills = self._skills_in_turn(n_rows(tensors), state, starts)
        arrays = map_parts(th.Tensor.numpy, with_skill(tensors, th.as_tensor(skills), self.n_skills))
        actions, _ = super().predict(arrays, None, None, deterministic, masks)
        return actions if is_batch else actions.squeeze(0), (skills,)

    def _skills_in_turn(self, n_envs: int, state: State | None, starts: np.ndarray | None) -> np.ndarray:
        if self.skill is not None or (state is None and starts is None):
            return np.full(n_envs, self._chosen_skill())
        if state is None:
            # In reverse, since evaluate_policy gives its odd episodes to the last envs.
            return np.arange(n_envs)[::-1] % self.n_skills
        return (state[0] + (0 if starts is None else n_envs * np.asarray(starts, bool))) % self.n_skills

    def _chosen_skill(self) -> int:
        return 0 if self.skill is None else check_count("skill, unless None,", self.skill, 0, self.n_skills - 1)

    def inputs(self, obs: Observation) -> PyTorchObs:
        tensors = with_skill(self._reader.obs_to_tensor(obs)[0], th.tensor(self._chosen_skill()), self.n_skills)
        return {key: part.to(self.settings.device) for key, part in tensors.items()}

    def greedy_network(self) -> nn.Module:
        skill = th.tensor(self._chosen_skill(), device=self.settings.device)
        return FixedSkill(super().greedy_network(), skill, self.n_skills)


class HoldController(Controller):
    """
    Holds the policy's choices, and turns them into actions through frozen levels.

    Its state is what each level was given at the last step (B, L, A), and the steps since the policy's last choice (B,).

    :param levels: The frozen levels
    :param action_space: The env's
    """

    collects_with_predict = False
    has_warm_up = False  # Until its first update the actor is the prior.

    def __init__(self, *args: Any, levels: LevelStack | SkillLevel, action_space: spaces.Space) -> None:
        super().__init__(*args)
        self.levels, self.env_codec = levels, make_codec(action_space)
        self.holds: State | None = None

    def restart(self) -> None:
        self.holds = None

    def command(self, obs: Observation, stored: np.ndarray) -> np.ndarray:
        actions, self.holds = self._descend(self._observe(obs), super().command(obs, stored), self.holds, None)
        return actions

    def advance(self, step: Step) -> Step:
        assert self.holds is not None
        self.holds[1][step.done] = 0
        return super().advance(step)

    def predict(self, obs: Observation, state: Any, starts: Any, deterministic: bool, masks: Any) -> tuple[Any, State]:
        inputs, is_batch = self.policy.obs_to_tensor(obs)
        actions, state = self._descend(inputs, super().predict(obs, None, None, deterministic, masks)[0], state, starts)
        return actions if is_batch else actions[0], state

    def _descend(self, inputs: PyTorchObs, choices: np.ndarray, state: Any, starts: Any) -> tuple[np.ndarray, State]:
        """Take one step of all levels, with the policy's ``choices`` wherever a hold has ended."""
        device = self.settings.device
        chosen = self.policy.codec.encode(th.as_tensor(choices, device=device).reshape(n_rows(inputs), -1))
        shape = (len(chosen), len(self.levels.periods), chosen.shape[1])
        held, ages = (np.zeros(shape, np.float32), np.zeros(len(chosen), int)) if state is None else state
        if held.shape != shape:
            raise ValueError(f"state belongs to {len(held)} observations, not to these {len(chosen)}. Start with state=None.")
        ages = ages if starts is None else np.where(starts, 0, ages)
        with th.no_grad():
            coded, held = self.levels.step(inputs, chosen, *(th.as_tensor(x, device=device) for x in (held, ages)))
        stored = self.env_codec.decode(coded).cpu().numpy().reshape(-1, *self.env_codec.shape)
        return self.env_codec.to_env(stored), (held.cpu().numpy(), (ages + 1) % self.levels.periods[-1])

    def to_actions(self, inputs: PyTorchObs, choices: th.Tensor) -> th.Tensor:
        return self.levels(inputs, choices)

    def to_choices(self, inputs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        return self.levels.invert(inputs, actions)

    def greedy_network(self) -> nn.Module:
        return GreedyHierarchy(super().greedy_network(), self.policy.codec, self.levels, self.env_codec)


class GreedyHierarchy(nn.Module):
    """Observations -> stored actions, with every level deciding anew."""

    def __init__(self, top: nn.Module, top_codec: ActionCodec, below: LevelStack | SkillLevel, env_codec: ActionCodec) -> None:
        super().__init__()
        self.top, self.top_codec, self.below, self.env_codec = top, top_codec, below, env_codec

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        choices = self.top_codec.encode(self.top(obs)).unsqueeze(1)
        return self.env_codec.decode(self.below(obs, choices).squeeze(1))
