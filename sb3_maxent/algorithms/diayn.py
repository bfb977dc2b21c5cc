"""Diversity is all you need (Eysenbach et al., 2019): skills that are learned without a reward."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs
from torch.nn.functional import nll_loss

from sb3_maxent.algorithms.loading import as_maxent_policy
from sb3_maxent.algorithms.skill_use import SkilledAlgorithm
from sb3_maxent.algorithms.updating import Batch, Stats, minimize
from sb3_maxent.checks import check_count, check_flag
from sb3_maxent.networks.fast import make_optimizer
from sb3_maxent.networks.skills import SkillClassifier, SkillExtractor, space_with_skill, with_skill


class DIAYN(SkilledAlgorithm):
    """
    Each episode pursues a random skill z, whose reward is log q(z | s') - log p(z) for a classifier q that learns alongside.

    The environment's reward is ignored. The learner is ``SAC``, or ``SQL`` for the actors that only it can train, and further
    arguments are theirs.

    :param policy: The policy's name or class
    :param env: The environment, or its Gymnasium id
    :param n_skills: Number of skills
    :param classifier_entries: Indices of the observation's features by which skills must differ; all by default
    :param survival_bonus: Whether the reward includes -log p(z), which makes it pay to keep an episode going
    :param ent_coef: The temperature, which is fixed by default, as in the paper
    """

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        n_skills: int = 8,
        classifier_entries: list[int] | None = None,
        survival_bonus: bool = True,
        ent_coef: str | float = 0.1,
        **kwargs: Any,
    ) -> None:
        self.n_skills = n_skills
        self.classifier_entries = classifier_entries
        self.survival_bonus = survival_bonus
        # The skill of each training env's episode.
        self._episode_skills = np.zeros(0, int)
        super().__init__(policy, env, *args, ent_coef=ent_coef, **kwargs)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self.n_skills = check_count("n_skills", self.n_skills, low=2)
        check_flag("survival_bonus", self.survival_bonus)
        is_hindsight = isinstance(self.replay_buffer_class, type) and issubclass(self.replay_buffer_class, HerReplayBuffer)
        needs_env_rewards = {
            "n_steps above 1": max(self.n_steps, self.replay_buffer_kwargs.get("n_steps", 1)) > 1,
            "reward_scale='auto'": self.reward_scale == "auto",
            "HerReplayBuffer": is_hindsight,
        }
        for option in filter(needs_env_rewards.get, needs_env_rewards):
            raise ValueError(
                f"{option} works on the environment's rewards, which DIAYN replaces at each update. Leave it out."
            )

    def _setup_model(self) -> None:
        super()._setup_model()
        self.classifier = SkillClassifier(
            self.observation_space,
            self.n_skills,
            self.actor.net_arch,
            self.classifier_entries,
            features_extractor=self.policy.make_features_extractor().encoder,
            normalize_images=self.policy.normalize_images,
        )
        weights = list(self.classifier.to(self.device).eval().parameters())
        self.classifier.optimizer = make_optimizer(
            self.policy.optimizer_class, weights, lr=self.lr_schedule(1), **self.policy.optimizer_kwargs
        )

    def _policy_spaces(self) -> tuple[spaces.Space, spaces.Space]:
        return space_with_skill(self.observation_space, self.n_skills), self.action_space

    def _policy_arguments(self) -> dict[str, Any]:
        arguments = super()._policy_arguments()
        encoder_class = arguments.get("features_extractor_class") or as_maxent_policy(self.policy_class)._usual_extractor(
            self.observation_space, arguments.get("normalize_images", True)
        )
        encoder = dict(encoder_class=encoder_class, encoder_kwargs=arguments.get("features_extractor_kwargs") or {})
        return arguments | {
            "features_extractor_class": SkillExtractor,
            "features_extractor_kwargs": dict(env_space=self.observation_space, **encoder),
        }

    def _stored_action_space(self) -> spaces.Space:
        """The skill is a last entry of the action, the one column that no buffer normalizes or shares between steps."""
        return spaces.Box(-np.inf, np.inf, (get_action_dim(super()._stored_action_space()) + 1,), np.float32)

    def _prepare_replay(self, starts_new_episodes: bool) -> None:
        super()._prepare_replay(starts_new_episodes)
        if starts_new_episodes:
            self._episode_skills = np.random.randint(self.n_skills, size=self.n_envs)

    def _acting_observations(self) -> PyTorchObs:
        skills = th.as_tensor(self._episode_skills, device=self.device)
        return with_skill(super()._acting_observations(), skills, self.n_skills)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        actions, stored = super()._sample_action(learning_starts, action_noise, n_envs)
        return actions, np.column_stack([stored.reshape(n_envs, -1), self._episode_skills])

    def _store_transition(  # type: ignore[override]
        self, replay_buffer: ReplayBuffer, action: np.ndarray, new_obs: Any, reward: np.ndarray, dones: np.ndarray, infos: list
    ) -> None:
        super()._store_transition(replay_buffer, action, new_obs, reward, dones, infos)
        self._episode_skills[dones] = np.random.randint(self.n_skills, size=dones.sum())

    def _update(self, batch_size: int) -> Stats:
        return self._update_classifier(batch_size) | super()._update(batch_size)

    def _update_classifier(self, batch_size: int) -> Stats:
        assert self.replay_buffer is not None
        sample = getattr(self.replay_buffer, "sample_uniform", self.replay_buffer.sample)
        samples = sample(batch_size, self._vec_normalize_env)
        skills = samples.actions[:, -1].long()
        self.classifier.set_training_mode(True)
        log_probs = self.classifier(samples.next_observations)
        self.classifier.set_training_mode(False)
        loss = minimize(self.classifier, nll_loss(log_probs, skills))
        return {"classifier_loss": loss, "classifier_accuracy": (log_probs.argmax(1) == skills).float().mean()}

    def _as_batch(self, samples: Any) -> Batch:
        skills = samples.actions[:, -1].long()
        batch = super()._as_batch(samples._replace(actions=samples.actions[:, :-1]))
        return batch._replace(
            observations=with_skill(batch.observations, skills, self.n_skills),
            next_observations=with_skill(batch.next_observations, skills, self.n_skills),
            rewards=self._skill_rewards(batch.next_observations, skills) * self._reward_factor(),
        )

    @th.no_grad()
    def _skill_rewards(self, next_obs: PyTorchObs, skills: th.Tensor) -> th.Tensor:
        """log q(z | s') - log p(z), equation 3, under today's classifier, (B,)."""
        log_probs = self.classifier(next_obs).gather(1, skills.unsqueeze(1)).squeeze(1)
        return log_probs + math.log(self.n_skills) if self.survival_bonus else log_probs

    def _reward_unit(self) -> float:
        return 1 / self._reward_factor()

    def _optimizers(self) -> list[th.optim.Optimizer]:
        return [*super()._optimizers(), self.classifier.optimizer]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "classifier", "classifier.optimizer"], variables
