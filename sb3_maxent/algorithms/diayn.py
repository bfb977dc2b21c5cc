"""Diversity is all you need (Eysenbach et al., 2019): skills that are learned without a reward."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_maxent.acting.levels import SKILLS, SkillController
from sb3_maxent.acting.statistics import frozen
from sb3_maxent.algorithms import sac
from sb3_maxent.algorithms.any_actor import AnyActor
from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.shell import owned
from sb3_maxent.algorithms.sql import SQL
from sb3_maxent.buffers.sources import Source
from sb3_maxent.checks import check_count, check_flag, check_number
from sb3_maxent.layout import check_same_order
from sb3_maxent.learning.auxiliary import ClassifierStep, SkillReward
from sb3_maxent.learning.batch import Batch
from sb3_maxent.learning.learner import Learner
from sb3_maxent.networks.choosing import check_critic_only_keys
from sb3_maxent.networks.skills import (
    SkillClassifier,
    SkillExtractor,
    copy_one_skill,
    space_with_skill,
    with_skill,
)
from sb3_maxent.observations import Observation, without_keys
from sb3_maxent.policies import as_maxent_policy
from sb3_maxent.replay.storage import Contents

# The arguments that a skill's own model does not inherit. It starts with its own actions, not with random ones.
NOT_INHERITED = {"policy", "env", "learning_starts"}


class DIAYN(AnyActor):
    """
    Each episode pursues a random skill z, whose reward is log q(z | s') - log p(z) for a classifier q that learns alongside.

    It updates as ``SAC`` does, or as ``SQL`` for the actors that only that can train. Further arguments are those of ``SQL``.
    The state of ``predict`` holds each observation's skill, and ``episode_start`` moves it on to the next.

    :param policy: The policy's name or class
    :param env: The environment, or its Gymnasium id
    :param n_skills: Number of skills
    :param classifier_entries: Indices of the observation's features by which skills must differ; all by default
    :param skill_directions: A row w_z for each skill, which fixes the classifier at q(z | s) ∝ exp(w_z · those entries)
    :param survival_bonus: Whether the reward includes -log p(z), which makes it pay to keep an episode going
    :param task_weight: The factor with which the environment's reward is added; by default that is ignored
    :param ent_coef: The temperature, which is fixed by default, as in the paper
    """

    #: The skill that ``predict``, the inspection methods and ``export_onnx`` use. Training does not depend on it.
    #: With None, episodes cycle through the skills, and whatever knows no episodes uses skill 0.
    skill: int | None = owned("controller", "skill")
    classifier: SkillClassifier
    has_all_features = False
    _episode_skills = owned("controller", "episode_skills")

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        n_skills: int = 8,
        classifier_entries: list[int] | None = None,
        skill_directions: list[list[float]] | None = None,
        survival_bonus: bool = True,
        task_weight: float = 0.0,
        ent_coef: str | float = 0.1,
        **kwargs: Any,
    ) -> None:
        self.n_skills = n_skills
        self.classifier_entries = classifier_entries
        self.skill_directions = skill_directions
        self.survival_bonus = survival_bonus
        self.task_weight = task_weight
        super().__init__(policy, env, *args, ent_coef=ent_coef, **kwargs)

    def _make_learner(self) -> Learner:
        reward = SkillReward(self.classifier, self.survival_bonus, self._as_input("task_weight"))
        auxiliaries = (ClassifierStep(self.classifier),) if self.skill_directions is None else ()
        return replace(super()._make_learner(), reward=reward, auxiliaries=auxiliaries)

    def _make_sources(self) -> dict[str, Source]:
        """The classifier draws a uniform batch of its own, so rewards do not come from states that it has just fitted."""
        sources = super()._make_sources()
        own = {ClassifierStep.name: sources.get("actor", sources["critic"])} if self.skill_directions is None else {}
        return own | sources

    def _as_batch(self, samples: Any) -> Batch:
        batch = super()._as_batch(samples)
        skills = batch.context[SKILLS].long()
        return batch._replace(
            observations=with_skill(batch.observations, skills, self.n_skills),
            next_observations=with_skill(batch.next_observations, skills, self.n_skills),
            context={SKILLS: skills, "next_states": batch.next_observations},
        )

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self.n_skills = check_count("n_skills", self.n_skills, low=2)
        check_flag("survival_bonus", self.survival_bonus)
        check_number("task_weight", self.task_weight, 0)
        is_hindsight = isinstance(self.replay_buffer_class, type) and issubclass(self.replay_buffer_class, HerReplayBuffer)
        needs_env_rewards = {
            "n_steps above 1": max(self.n_steps, self.replay_buffer_kwargs.get("n_steps", 1)) > 1,
            "reward_scale='auto'": isinstance(self.reward_scale, str),
            "HerReplayBuffer": is_hindsight,
        }
        if option := next(filter(needs_env_rewards.get, needs_env_rewards), None):
            raise ValueError(
                f"{option} works on the environment's rewards, which DIAYN replaces at each update. Leave it out."
            )

    def _setup_model(self) -> None:
        super()._setup_model()
        classifier = SkillClassifier(
            self.observation_space,
            self.n_skills,
            self.actor.net_arch if self.skill_directions is None else [],
            self.classifier_entries,
            features_extractor=self.policy.make_features_extractor().encoder,
            normalize_images=self.policy.normalize_images,
        )
        if self.skill_directions is not None:
            classifier.set_directions(self.skill_directions)
        classifier.use_standardizer(self.policy.standardizer)
        self._add_network("classifier", classifier.eval())

    def _policy_spaces(self) -> tuple[spaces.Space, spaces.Space]:
        return space_with_skill(self.observation_space, self.n_skills), self.action_space

    def _policy_arguments(self) -> dict[str, Any]:
        arguments = super()._policy_arguments()
        check_critic_only_keys(arguments.get("critic_only_keys"), self.observation_space)
        encoder_class = arguments.get("features_extractor_class") or as_maxent_policy(self.policy_class).usual_extractor(
            self.observation_space, arguments.get("normalize_images", True)
        )
        encoder = dict(encoder_class=encoder_class, encoder_kwargs=arguments.get("features_extractor_kwargs") or {})
        return arguments | {
            "features_extractor_class": SkillExtractor,
            "features_extractor_kwargs": dict(env_space=self.observation_space, **encoder),
        }

    def _make_controller(self) -> SkillController:
        skills = dict(observation_space=self.observation_space, n_skills=self.n_skills)
        return SkillController(self.policy, self._settings(), self.seed, **skills)  # type: ignore[arg-type]

    def _contents(self) -> Contents:
        return super()._contents()._replace(columns=(SKILLS,), meaning=f"actions of {self.n_skills} skills")

    def blueprints(self) -> list[dict[str, Any]]:
        [own] = super().blueprints()
        return [own | {"skills_observe": without_keys(self.observation_space, self.policy.critic_only_keys)}]

    def skill_probabilities(self, obs: Observation) -> np.ndarray:
        """
        The classifier's belief about which skill led to each state.

        :param obs: One raw observation, or a batch of B
        :return: (n_skills,) or (B, n_skills)
        """
        obs_tensor, is_batch = self.classifier.obs_to_tensor(self._collector.normalized(obs))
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

        :param env: The task, or its Gymnasium id
        :param n_eval_episodes: Episodes for each skill
        :param deterministic: Whether to take deterministic actions
        :param seed: Seed of the env, so that all skills start from the same states
        :param callback: Called after each step, as by ``evaluate_policy``
        """
        n_episodes, vec_env = check_count("n_eval_episodes", n_eval_episodes), self._as_in_training(env, training=False)
        returns = {}
        for skill in range(self.n_skills):
            vec_env.seed(seed)
            with using_skill(self, skill), frozen(vec_env):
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
        algorithm = sac.SAC if sac.can_train(self.actor) else SQL
        names = (vars(self).keys() & algorithm.argument_names()) - NOT_INHERITED
        inherited: dict[str, Any] = {name: deepcopy(getattr(self, name)) for name in names} | {"learning_starts": 0}
        arguments, standardizes = inherited | kwargs, self.policy.standardizer is not None
        arguments["policy_kwargs"] = (arguments["policy_kwargs"] or {}) | {"normalize_observations": standardizes}
        model = algorithm(self.policy_class, self._as_in_training(env), **arguments)
        check_same_order("The skill", self.observation_space, model.observation_space)
        if model.policy.net_arch != self.policy.net_arch:
            raise ValueError(f"A skill's model starts from its weights, so net_arch must stay {self.policy.net_arch}.")
        # Copying a Boltzmann actor brings its temperature along, which an ent_coef in kwargs overrules.
        start = (owners := model.owners).temperature()
        # Batch norm would treat a constant skill differently from a varying one, so such critics start anew.
        has_batch_norm = self.policy_kwargs.get("batch_norm", False)
        for name in ("actor",) if has_batch_norm else ("actor", "critic", "critic_target"):
            copy_one_skill(getattr(self, name), getattr(model, name), skill, self.n_skills)
        owners.temperature.continue_from(self._temperature() if kwargs.get("ent_coef", "auto") == "auto" else start)
        owners.collector.note_learning()
        owners.controller.masking_choice = kwargs.get("action_masking", self._masking_choice)
        return model

    def _as_in_training(self, env: GymEnv | str, training: bool = True) -> VecEnv:
        """The env, with a copy of the model's ``VecNormalize`` around it if it needs one."""
        given = self._wrap_env(maybe_make_env(env, verbose=0))
        check_for_correct_spaces(given, self.observation_space, self.action_space)
        vec_env = self._collector.as_in_training(given)
        if vec_env is not given and (normalizer := unwrap_vec_normalize(vec_env)) is not None:
            normalizer.training, normalizer.norm_reward = training, normalizer.norm_reward and training
        return vec_env

    @property
    def reward_unit(self) -> float:
        return 1 / self._replay.reward_factor


@contextmanager
def using_skill(model: MaxEntAlgorithm, skill: int | None) -> Iterator[None]:
    """Inside, a ``DIAYN`` acts and is inspected with one skill: this one, or else ``model.skill``, or else 0."""
    if not isinstance(model, DIAYN):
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
