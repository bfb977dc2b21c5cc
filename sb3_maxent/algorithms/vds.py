"""Value disagreement sampling (Zhang, Abbeel and Pinto, 2020)."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import maybe_transpose
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.algorithms.sac import SAC
from sb3_maxent.buffers import HindsightReplayBuffer
from sb3_maxent.buffers.sources import Source
from sb3_maxent.checks import check_choice, check_count, check_flag
from sb3_maxent.envs.goals import GoalObservation, check_goal_env, check_goal_space, sample_goals, set_goal
from sb3_maxent.envs.vec_envs import call_on_env
from sb3_maxent.errors import DIVERGENCE_ADVICE, NonFiniteError
from sb3_maxent.functional.values import MEASURES, goal_probabilities
from sb3_maxent.learning.auxiliary import EnsembleStep
from sb3_maxent.learning.batch import Batch
from sb3_maxent.learning.learner import Learner
from sb3_maxent.networks.critics import Critic, DiscreteCritic
from sb3_maxent.networks.value import ValueEnsemble
from sb3_maxent.observations import check_from_env


class VDS(SAC):
    """
    SAC with hindsight replay, which practises the goals about whose value an ensemble of Q-functions disagrees.

    Goals are replaced from the collection loop and not by a wrapper, so any other use of the env meets its own goals.
    The other arguments are those of :class:`~sb3_maxent.algorithms.base.MaxEntAlgorithm`.

    :param policy: MultiInputPolicy, GMMPolicy or LatentSpacePolicy, by name or as a class
    :param env: A goal env with the methods ``sample_goals(n)`` and ``set_goal(goal)``, or one of gymnasium-robotics' Fetch,
        Hand and maze tasks
    :param n_members: Number of Q-functions in the ensemble
    :param n_candidates: Number of goals, drawn by the env, among which each episode's is chosen
    :param disagreement: What a candidate's probability is proportional to: the ``"std"``, ``"variance"``, ``"tanh_variance"``
        or ``"exp_std"`` of the members' values. ``"uniform"`` keeps the env's own goals, and trains no ensemble.
    :param ensemble_delay: Critic updates per update of the ensemble
    :param ensemble_hindsight: Whether the ensemble learns from hindsight goals too, or as in the paper only from pursued ones
    """

    ensemble: ValueEnsemble
    has_all_features = False

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        n_members: int = 3,
        n_candidates: int = 256,
        disagreement: str = "std",
        ensemble_delay: int = 4,
        ensemble_hindsight: bool = True,
        **kwargs: Any,
    ) -> None:
        self.n_members = n_members
        self.n_candidates = n_candidates
        self.disagreement = disagreement
        self.ensemble_delay = ensemble_delay
        self.ensemble_hindsight = ensemble_hindsight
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
        """A candidate, drawn in proportion to the disagreement about it, or None to keep the env's own goal."""
        if self.disagreement == "uniform":
            return None
        candidates = call_on_env(self.env, env_index, sample_goals, self.n_candidates)  # type: ignore[arg-type]
        values = self._goal_values(obs, candidates)
        if not values.isfinite().all():
            check_from_env("observation", obs, self.num_timesteps)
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
        obs_tensor, _ = self.policy.obs_to_tensor(self._collector.normalized(batch))
        self.policy.set_training_mode(False)
        with th.no_grad():
            values = self.ensemble(obs_tensor, self.policy.greedy_actions(obs_tensor))
        return values.clamp(*self._value_range()).cpu() * self.reward_unit

    def _make_learner(self) -> Learner:
        learner = super()._make_learner()
        if self.disagreement == "uniform":
            return learner
        n_target_moves = self.ensemble_delay / self.target_update_interval
        return replace(
            learner, auxiliaries=(EnsembleStep(self.ensemble, self.policy, n_target_moves, interval=self.ensemble_delay),)
        )

    def _make_sources(self) -> dict[str, Source]:
        """Each member gets a minibatch of its own."""
        sample = self.replay_buffer.sample_shuffled if self.ensemble_hindsight else self.replay_buffer.sample_pursued
        source = Source(sample, self._collector.env_normalizer, self._as_ensemble_batch, self.n_members)
        return {**super()._make_sources(), EnsembleStep.name: source}

    def _as_ensemble_batch(self, samples: Any) -> Batch:
        lowest, highest = th.tensor(self._value_range(), device=self.device)
        return self._as_batch(samples)._replace(context={"lowest": lowest, "highest": highest})

    def _value_range(self) -> tuple[float, float]:
        """The lowest and the highest return that the rewards seen so far allow, in the ensemble's units."""
        if self.gamma == 1:
            return -math.inf if self._reward_range[0] else 0.0, math.inf if self._reward_range[1] else 0.0
        normalizer, rewards = self._collector.normalizer, np.array(self._reward_range)
        low, high = (rewards if normalizer is None else normalizer.normalize_reward(rewards)).tolist()
        factor = self._replay.reward_factor / (1 - self.gamma)
        return low * factor, high * factor

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        resets_env = reset_num_timesteps or self._last_obs is None
        setup = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        if resets_env:
            self._replace_goals(range(self.n_envs))
        return setup

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray | dict[str, np.ndarray],
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        assert isinstance(replay_buffer, HindsightReplayBuffer)
        row, is_first_step = replay_buffer.pos, replay_buffer.begins_episodes
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        if is_first_step.any() and self.disagreement != "uniform":
            _check_goals_were_kept(replay_buffer, row, is_first_step & ~dones)
        self._replace_goals(dones.nonzero()[0].tolist())
        rewards = (reward if self._vec_normalize_env is None else self._vec_normalize_env.old_reward).tolist()
        self._reward_range = [min(self._reward_range[0], *rewards), max(self._reward_range[1], *rewards)]

    def _replace_goals(self, env_indices: Iterable[int]) -> None:
        """Give these envs, which have just been reset, their goals, and show these in the observations kept for acting."""
        normalizer = self._vec_normalize_env
        seen: Any = self._last_obs
        raw: Any = seen if normalizer is None else self._last_original_obs
        for index in env_indices:
            goal = self._choose_goal(index, {key: part[index] for key, part in raw.items()})
            if goal is not None:
                call_on_env(self.env, index, set_goal, goal)  # type: ignore[arg-type]
                raw["desired_goal"][index] = self._as_observed(goal[None])[0]
                if normalizer is not None:
                    seen["desired_goal"][index] = normalizer.normalize_obs(raw)["desired_goal"][index]  # type: ignore[index]

    def _as_observed(self, env_goals: np.ndarray) -> np.ndarray:
        """N goals in the form that observations give them, which for images has the channels first."""
        space = self.observation_space["desired_goal"]  # type: ignore[index]
        observed = maybe_transpose(np.asarray(env_goals), space)
        if observed.ndim == 0 or observed.shape[1:] != space.shape:
            raise ValueError(
                f"Goals of shape {observed.shape} do not fit: it must be (N, ...) for N goals that each have the shape of "
                f"'desired_goal', {space.shape}. No wrapper, such as VecFrameStack, may reshape the goal."
            )
        return observed

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        # gymnasium-robotics' mazes report "success", where SB3 logs "is_success".
        super()._update_info_buffer([{"is_success": info.get("success"), **info} for info in infos], dones)

    @classmethod
    def _wrap_env(cls, env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        venv = super()._wrap_env(env, verbose, monitor_wrapper)
        check_goal_space(venv.observation_space)
        for index in range(venv.num_envs):
            call_on_env(venv, index, check_goal_env)
        return venv

    def _check_arguments(self) -> None:
        super()._check_arguments()
        for name, usual in {"n_steps": 1, "prioritized_replay": False, "optimize_memory_usage": False}.items():
            if getattr(self, name) != usual:
                raise ValueError(f"Hindsight replay does not support {name}={getattr(self, name)}. Leave {name} out.")
        given = self.replay_buffer_class
        if given in (None, HerReplayBuffer):
            self.replay_buffer_class = HindsightReplayBuffer
        elif not (isinstance(given, type) and issubclass(given, HindsightReplayBuffer)):
            raise ValueError(
                f"replay_buffer_class must be unset, or a subclass of sb3_maxent.buffers.HindsightReplayBuffer, not {given!r}."
            )
        self.n_members = check_count("n_members", self.n_members, low=2)
        self.n_candidates = check_count("n_candidates", self.n_candidates)
        self.ensemble_delay = check_count("ensemble_delay", self.ensemble_delay)
        check_flag("ensemble_hindsight", self.ensemble_hindsight)
        self.disagreement = check_choice("disagreement", self.disagreement, [*MEASURES, "uniform"])

    def _setup_model(self) -> None:
        super()._setup_model()
        # "uniform" builds it too, so that a saved model can be loaded with any measure.
        ensemble = ValueEnsemble(self._make_member, self.n_members)
        self._add_network("ensemble", ensemble, trained=ensemble.members)

    def _make_member(self) -> Critic:
        """A plain Q-function with the critics' layer sizes."""
        net_arch = self.policy.net_arch
        kind = Critic if isinstance(self.action_space, spaces.Box) else DiscreteCritic
        return self.policy._make(kind, net_arch["qf"] if isinstance(net_arch, dict) else net_arch, None, n_critics=1)


def _check_goals_were_kept(buffer: HindsightReplayBuffer, row: int, envs: np.ndarray) -> None:
    before, after = (obs["desired_goal"][row, envs] for obs in (buffer.observations, buffer.next_observations))
    if not np.allclose(before, after, atol=1e-6):
        raise ValueError(
            "An episode's 'desired_goal' changed in its first step, so the chosen goal was not pursued. set_goal must replace "
            "the goal that the env reports and rewards, and no wrapper but VecNormalize may transform it."
        )
