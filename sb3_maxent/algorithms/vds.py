"""Value disagreement sampling (Zhang, Abbeel and Pinto, 2020)."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_maxent.algorithms.collecting import DIVERGENCE_ADVICE
from sb3_maxent.algorithms.goal_setting import GoalSettingSAC
from sb3_maxent.algorithms.updating import Stats
from sb3_maxent.checkpoint.workers import call_on_env
from sb3_maxent.checks import check_choice, check_count
from sb3_maxent.envs.goals import sample_goals
from sb3_maxent.envs.type_aliases import GoalObservation
from sb3_maxent.errors import NonFiniteError
from sb3_maxent.functional.disagreement import MEASURES, goal_probabilities
from sb3_maxent.networks import fast
from sb3_maxent.networks.critics import Critic, DiscreteCritic
from sb3_maxent.networks.ensemble import ValueEnsemble


class VDS(GoalSettingSAC):
    """
    SAC with hindsight replay, which practises the goals about whose value an ensemble of Q-functions disagrees.

    The other arguments are those of :class:`~sb3_maxent.algorithms.base.MaxEntAlgorithm`.

    :param policy: MultiInputPolicy, GMMPolicy or LatentSpacePolicy, by name or as a class
    :param env: A goal env with the methods ``sample_goals(n)`` and ``set_goal(goal)``, or one of gymnasium-robotics' Fetch,
        Hand and maze tasks
    :param n_members: Number of Q-functions in the ensemble
    :param n_candidates: Number of goals, drawn by the env, among which each episode's is chosen
    :param disagreement: What a candidate's probability is proportional to: the ``"std"``, ``"variance"``, ``"tanh_variance"``
        or ``"exp_std"`` of the members' values. ``"uniform"`` keeps the env's own goals, and trains no ensemble.
    :param ensemble_delay: Critic updates per update of the ensemble
    """

    ensemble: ValueEnsemble

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        n_members: int = 3,
        n_candidates: int = 256,
        disagreement: str = "std",
        ensemble_delay: int = 4,
        **kwargs: Any,
    ) -> None:
        self.n_members = n_members
        self.n_candidates = n_candidates
        self.disagreement = disagreement
        self.ensemble_delay = ensemble_delay
        # The lowest and the highest raw reward so far, widened to include zero
        self._reward_range = [0.0, 0.0]
        super().__init__(policy, env, *args, **kwargs)

    def ensemble_values(self, obs: GoalObservation, goals: np.ndarray) -> np.ndarray:
        """
        Each member's estimate of the deterministic policy's discounted return, in units of the environment's reward.

        :param obs: One raw observation. Its own ``desired_goal`` is ignored.
        :param goals: N goals
        :return: (``n_members``, N)
        """
        return self._goal_values(obs, goals).numpy()

    def _choose_goal(self, env_index: int, obs: GoalObservation) -> np.ndarray | None:
        """Draw one of the env's candidates in proportion to the disagreement about it."""
        if self.disagreement == "uniform":
            return None
        candidates = call_on_env(self.env, env_index, sample_goals, self.n_candidates)  # type: ignore[arg-type]
        values = self._goal_values(obs, candidates)
        if not values.isfinite().all():
            self._check_from_env("observation", obs)
            raise NonFiniteError("value of a goal", self.num_timesteps, DIVERGENCE_ADVICE)
        chosen = np.random.choice(len(candidates), p=goal_probabilities(values, self.disagreement).numpy())
        spreads = values.numpy().std(0)
        self.logger.record_mean("curriculum/candidate_std", float(spreads.mean()))
        self.logger.record_mean("curriculum/goal_std", float(spreads[chosen]))
        return candidates[chosen]

    def _goal_values(self, obs: GoalObservation, goals: np.ndarray) -> th.Tensor:
        """Q_k(o, g, μ(o, g)) of each member k and goal g, in units of the environment's reward, (K, N)."""
        goals = self._as_observed(goals)
        batch = {key: np.broadcast_to(part, (len(goals), *np.shape(part))) for key, part in obs.items()}
        batch["desired_goal"] = goals
        normalizer = self._active_normalizer
        obs_tensor, _ = self.policy.obs_to_tensor(batch if normalizer is None else normalizer.normalize_obs(batch))
        self.policy.set_training_mode(False)
        with th.no_grad(), fast.dense_path(th.float32):
            values = self.ensemble(obs_tensor, self._deterministic_actions(obs_tensor))
        return values.clamp(*self._value_range()).cpu() * self._reward_unit()

    def _update(self, batch_size: int) -> Stats:
        stats = super()._update(batch_size)
        if self.disagreement != "uniform" and self._n_updates % self.ensemble_delay == 0:
            stats["ensemble_loss"] = self._update_ensemble(batch_size)
        return stats

    def _update_ensemble(self, batch_size: int) -> th.Tensor:
        """Regress each member on r + γ Q̄_k(o', g, μ(o', g)): its own minibatch and target, no hindsight and no entropy."""
        assert self.replay_buffer is not None
        batch: Any = self._as_batch(self.replay_buffer.sample_pursued(self.n_members * batch_size, self._vec_normalize_env))
        with th.no_grad():
            next_actions = self._deterministic_actions(batch.next_observations)
            next_values = self.ensemble.own_values(batch.next_observations, next_actions, of_targets=True)
            targets = batch.backup(next_values).clamp(*self._value_range())
        fast.set_mode(self.ensemble.members, True)
        loss = (self.ensemble.own_values(batch.observations, batch.actions) - targets).square().mean()
        fast.set_mode(self.ensemble.members, False)
        fast.minimize(self.ensemble.optimizer, self.n_members * loss)
        # As far as the critics' targets have moved in the meantime
        self.ensemble.move_targets(1 - (1 - self.tau) ** (self.ensemble_delay / self.target_update_interval))
        return loss.detach()

    def _deterministic_actions(self, obs: Any) -> th.Tensor:
        """μ(o, g), coded, (B, 1, A)."""
        return self.critic.codec.encode(self.policy(obs, deterministic=True)).unsqueeze(1)

    def _value_range(self) -> tuple[float, float]:
        """The lowest and the highest return that the rewards seen so far allow, in the ensemble's units."""
        if self.gamma == 1:
            return -math.inf if self._reward_range[0] else 0.0, math.inf if self._reward_range[1] else 0.0
        normalizer, rewards = self._active_normalizer, np.array(self._reward_range)
        low, high = (rewards if normalizer is None else normalizer.normalize_reward(rewards)).tolist()
        factor = self._reward_factor() / (1 - self.gamma)
        return low * factor, high * factor

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray | dict[str, np.ndarray],
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        rewards = (reward if self._vec_normalize_env is None else self._vec_normalize_env.old_reward).tolist()
        self._reward_range = [min(self._reward_range[0], *rewards), max(self._reward_range[1], *rewards)]

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self.n_members = check_count("n_members", self.n_members, low=2)
        self.n_candidates = check_count("n_candidates", self.n_candidates)
        self.ensemble_delay = check_count("ensemble_delay", self.ensemble_delay)
        self.disagreement = check_choice("disagreement", self.disagreement, [*MEASURES, "uniform"])

    def _setup_model(self) -> None:
        super()._setup_model()
        policy = self.policy
        # "uniform" builds it too, so that a saved model can be loaded with any measure.
        self.ensemble = ValueEnsemble(self._make_member, self.n_members).to(self.device)
        self.ensemble.optimizer = fast.make_optimizer(
            policy.optimizer_class, list(self.ensemble.members.parameters()), lr=self.lr_schedule(1), **policy.optimizer_kwargs
        )

    def _make_member(self) -> Critic:
        """A plain Q-function with the critics' layer sizes."""
        net_arch = self.policy.net_arch
        kind = Critic if isinstance(self.action_space, spaces.Box) else DiscreteCritic
        return self.policy._make(kind, net_arch["qf"] if isinstance(net_arch, dict) else net_arch, None, n_critics=1)

    def _optimizers(self) -> list[th.optim.Optimizer]:
        return [*super()._optimizers(), self.ensemble.optimizer]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "ensemble", "ensemble.optimizer"], variables
