"""What can be done with skills once they are learned: run, recognize, rank and fine-tune them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import nn

from sb3_maxent.algorithms.any_actor import AnyActorAlgorithm
from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.checks import check_count
from sb3_maxent.networks.skills import SkillClassifier, copy_one_skill, with_skill
from sb3_maxent.observations import Observation, n_rows

# The arguments that a skill's own model does not inherit. It starts with its own actions, not with random ones.
NOT_INHERITED = {"policy", "env", "learning_starts"}


class SkilledAlgorithm(AnyActorAlgorithm):
    """An algorithm whose networks read one of ``n_skills`` skills beside the observation."""

    #: The skill that ``predict``, the inspection methods and ``export_onnx`` use. Training does not depend on it.
    #: With None, episodes cycle through the skills, and whatever knows no episodes uses skill 0.
    skill: int | None = None
    n_skills: int
    classifier: SkillClassifier

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """
        The action of ``self.skill``, or of the skill whose turn it is.

        :param observation: One observation, or a batch
        :param state: What the last call returned: a tuple that holds each observation's skill
        :param episode_start: Which observations begin an episode, and so move on to the next skill
        :param deterministic: Whether to take the deterministic action
        """
        obs, is_batch = self.classifier.obs_to_tensor(observation)
        skills = self._skills_in_turn(n_rows(obs), state, episode_start)
        inputs = with_skill(obs, th.as_tensor(skills, device=self.device), self.n_skills)
        arrays = {key: value.cpu().numpy() for key, value in inputs.items()}
        actions, _ = super().predict(arrays, deterministic=deterministic)
        return actions if is_batch else actions.squeeze(0), (skills,)

    def _skills_in_turn(self, n_envs: int, state: tuple[np.ndarray, ...] | None, starts: np.ndarray | None) -> np.ndarray:
        if self.skill is not None or (state is None and starts is None):
            return np.full(n_envs, self._chosen_skill())
        if state is None:
            # In reverse, since evaluate_policy gives its odd episodes to the last envs.
            return np.arange(n_envs)[::-1] % self.n_skills
        return (state[0] + (0 if starts is None else n_envs * np.asarray(starts, bool))) % self.n_skills

    def skill_probabilities(self, obs: Observation) -> np.ndarray:
        """
        The classifier's belief about which skill led to each state.

        :param obs: One raw observation, or a batch of B
        :return: (n_skills,) or (B, n_skills)
        """
        normalizer = self._active_normalizer
        obs_tensor, is_batch = self.classifier.obs_to_tensor(obs if normalizer is None else normalizer.normalize_obs(obs))
        with th.no_grad():
            probabilities = self.classifier(obs_tensor).exp().cpu().numpy()
        return probabilities if is_batch else probabilities[0]

    def rank_skills(
        self,
        env: GymEnv | str,
        n_eval_episodes: int = 5,
        deterministic: bool = True,
        seed: int = 0,
        callback: Callable[[dict[str, Any], dict[str, Any]], None] | None = None,
    ) -> list[tuple[int, float]]:
        """
        Every skill with its mean return on a task, the best first.

        :param env: The task, or its Gymnasium id. The model's normalization is applied, unless the env has its own.
        :param n_eval_episodes: Episodes for each skill
        :param deterministic: Whether to take deterministic actions
        :param seed: Seed of the env, so that all skills start from the same states
        :param callback: Called after each step, as by ``evaluate_policy``
        """
        n_episodes, vec_env = check_count("n_eval_episodes", n_eval_episodes), self._as_in_training(env, training=False)
        returns = {}
        for skill in range(self.n_skills):
            vec_env.seed(seed)
            with using_skill(self, skill):
                episode_returns, _ = evaluate_policy(self, vec_env, n_episodes, deterministic, callback=callback)
            returns[skill] = float(np.mean(episode_returns))
        return sorted(returns.items(), key=lambda pair: -pair[1])

    def extract_skill(self, skill: int, env: GymEnv | str, **kwargs: Any) -> MaxEntAlgorithm:
        """
        An ordinary ``SAC`` or ``SQL`` that starts as one skill, critics included. Its ``learn`` fine-tunes it on the task.

        :param skill: The skill's number
        :param env: The task, or its Gymnasium id
        :param kwargs: Arguments in which the new model differs from this one
        """
        skill = check_count("skill", skill, 0, self.n_skills - 1)
        names = (vars(self).keys() & self._learner.argument_names()) - NOT_INHERITED
        inherited: dict[str, Any] = {name: deepcopy(getattr(self, name)) for name in names} | {"learning_starts": 0}
        model = self._learner(self.policy_class, self._as_in_training(env), **(inherited | kwargs))
        if model.policy.net_arch != self.policy.net_arch:
            raise ValueError(f"A skill's model starts from its weights, so net_arch must stay {self.policy.net_arch}.")
        # Batch norm would treat a constant skill differently from a varying one, so such critics start anew.
        has_batch_norm = self.policy_kwargs.get("batch_norm", False)
        for name in ("actor",) if has_batch_norm else ("actor", "critic", "critic_target"):
            copy_one_skill(getattr(self, name), getattr(model, name), skill, self.n_skills)
        if model.log_ent_coef is not None and kwargs.get("ent_coef", "auto") == "auto":
            model.log_ent_coef.detach().copy_(self._temperature().log())
        model._share_temperature()
        model._normalizer = model._vec_normalize_env
        return model

    def _as_in_training(self, env: GymEnv | str, training: bool = True) -> VecEnv:
        """The env with a copy of the model's normalization around it."""
        vec_env = self._wrap_env(maybe_make_env(env, verbose=0))
        check_for_correct_spaces(vec_env, self.observation_space, self.action_space)
        normalizer = deepcopy(self._active_normalizer)
        if normalizer is None or unwrap_vec_normalize(vec_env) is not None:
            return vec_env
        normalizer.set_venv(vec_env)
        normalizer.training = training
        normalizer.norm_reward = normalizer.norm_reward and training
        return normalizer

    def _chosen_skill(self) -> int:
        return 0 if self.skill is None else check_count("skill, unless None,", self.skill, 0, self.n_skills - 1)

    def _policy_input(self, obs: Observation) -> tuple[PyTorchObs, bool]:
        obs_tensor, is_batch = self.classifier.obs_to_tensor(obs)
        return with_skill(obs_tensor, th.tensor(self._chosen_skill(), device=self.device), self.n_skills), is_batch

    def _greedy_network(self) -> nn.Module:
        return FixedSkill(super()._greedy_network(), th.tensor(self._chosen_skill(), device=self.device), self.n_skills)


@contextmanager
def using_skill(model: MaxEntAlgorithm, skill: int | None) -> Iterator[None]:
    """Inside, a ``DIAYN`` acts and is inspected with one skill: this one, or else ``model.skill``, or else 0."""
    if not isinstance(model, SkilledAlgorithm):
        if skill is not None:
            raise ValueError(f"Only a DIAYN model has skills, and this is a {type(model).__name__}. Leave the skill out.")
        yield
        return
    previous = model.skill
    model.skill = check_count("skill", (previous or 0) if skill is None else skill, 0, model.n_skills - 1)
    try:
        yield
    finally:
        model.skill = previous


class FixedSkill(nn.Module):
    """Gives a network the same skill with every observation."""

    skill: th.Tensor

    def __init__(self, network: nn.Module, skill: th.Tensor, n_skills: int) -> None:
        super().__init__()
        self.network, self.n_skills = network, n_skills
        self.register_buffer("skill", skill)

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.network(with_skill(obs, self.skill, self.n_skills))
