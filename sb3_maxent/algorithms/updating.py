"""The one update that all algorithms share: sample, critic, actor, temperature, targets, log."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.algorithms.collecting import DIVERGENCE_ADVICE, CollectingAlgorithm
from sb3_maxent.algorithms.temperature import TemperedAlgorithm
from sb3_maxent.buffers import PrioritizedReplayBuffer, can_sample
from sb3_maxent.errors import NonFiniteError
from sb3_maxent.networks import fast
from sb3_maxent.networks.actors import ActionSample, DiscreteActor
from sb3_maxent.networks.critics import Critic, Target
from sb3_maxent.networks.discriminator import Discriminator
from sb3_maxent.networks.shell import Model

# Scalars to log under train/, kept as tensors so that computing them never waits for a GPU.
Stats = dict[str, th.Tensor]


class Batch(NamedTuple):
    """
    Transitions, ready for the losses.

    :param observations: B observations
    :param actions: Coded actions, (B, 1, A)
    :param next_observations: The observations that the targets bootstrap from
    :param rewards: Scaled rewards, (B,)
    :param discounts: The factor on the next value, zero after a termination, (B,)
    """

    observations: PyTorchObs
    actions: th.Tensor
    next_observations: PyTorchObs
    rewards: th.Tensor
    discounts: th.Tensor

    def backup(self, next_values: th.Tensor) -> th.Tensor:
        """r + γ V(s'), (B,)."""
        return th.addcmul(self.rewards, self.discounts, next_values)


class UpdatingAlgorithm(TemperedAlgorithm, CollectingAlgorithm):
    """An algorithm supplies ``_actor_loss``, and changes the soft value through ``_value_sample`` and ``_soft_value``."""

    critic: Critic
    critic_target: Critic
    n_target_critics: int | None
    policy_delay: int
    target_update_interval: int
    _dense_dtype: th.dtype | None

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        """Make ``gradient_steps`` updates, unless the buffer has nothing to sample yet."""
        if self.replay_buffer is None or not can_sample(self.replay_buffer):
            return
        self.policy.set_training_mode(True)
        optimizers = self._optimizers()
        self._update_learning_rate(optimizers)
        weights = (weight for optimizer in optimizers for group in optimizer.param_groups for weight in group["params"])
        with fast.dense_path(self._dense_dtype), fast.suitable_threads(self.critic.features_extractor, weights, batch_size):
            history = [self._update(batch_size) for _ in range(gradient_steps)]
        self._log(history)

    def _update(self, batch_size: int) -> Stats:
        ent_coef = self._temperature()
        stats = {"ent_coef": ent_coef}
        obs = self._update_critic(batch_size, ent_coef, stats)
        self._n_updates += 1
        if self._n_updates % self.policy_delay == 0:
            self._update_actor(obs, ent_coef, stats)
            stats.update(self._update_temperature(stats["entropy"]))
        if self._n_updates % self.target_update_interval == 0:
            self.policy.follower.step(self.tau)
        return stats

    def _update_critic(self, batch_size: int, ent_coef: th.Tensor, stats: Stats) -> PyTorchObs:
        """Return the observations for the actor's update, which are drawn uniformly even if the critic's were not."""
        buffer, normalizer = self.replay_buffer, self._vec_normalize_env
        assert buffer is not None
        if isinstance(buffer, PrioritizedReplayBuffer):
            buffer.anneal(self._current_progress_remaining)
        samples: Any = buffer.sample(batch_size, normalizer)
        batch = self._as_batch(samples)
        outputs, target = self._critic_outputs_and_target(batch, ent_coef, stats)
        losses = self.critic.losses(outputs, target)
        if isinstance(buffer, PrioritizedReplayBuffer):
            losses = losses * samples.weights.T
            errors = self.critic.mean(outputs.detach()).squeeze(2) - target.values
            buffer.update_priorities(samples.indices, errors.abs().mean(0).cpu().numpy())
            batch = self._as_batch(buffer.sample_uniform(batch_size, normalizer))
        stats["critic_loss"] = minimize(self.critic, losses.sum() / batch_size)
        self.critic.project_weights()
        return batch.observations

    def _as_batch(self, samples: Any) -> Batch:
        discounts = getattr(samples, "discounts", None)
        return Batch(
            _without_float64(samples.observations),
            self.critic.codec.encode(samples.actions).unsqueeze(1),
            _without_float64(samples.next_observations),
            samples.rewards.squeeze(1) * self._reward_factor(),
            ((1 - samples.dones) * (self.gamma if discounts is None else discounts)).squeeze(1),
        )

    def _critic_outputs_and_target(self, batch: Batch, ent_coef: th.Tensor, stats: Stats) -> tuple[th.Tensor, Target]:
        """Q(s, a), and the soft Bellman backup r + γ V(s') under the lowest of the target critics."""
        with th.no_grad():
            sample = self._value_sample(batch.next_observations)
            taken, following = (batch.observations, batch.actions), (batch.next_observations, sample.actions)
            next_outputs = self.critic_target.td_outputs(*following, *taken)
            if self.n_target_critics is not None:
                next_outputs = next_outputs[th.randperm(len(next_outputs), device=self.device)[: self.n_target_critics]]
            next_value = self._soft_value(sample, self.critic.mean(next_outputs).amin(0), ent_coef, stats)
        return self.critic.td_outputs(*taken, *following), Target(batch.backup(next_value), batch.discounts, next_outputs)

    def _value_sample(self, obs: PyTorchObs) -> ActionSample:
        """The actions at which the target critics are asked: all discrete ones, or one draw."""
        features = self.actor.features(obs)
        return self.actor.sample(features) if isinstance(self.actor, DiscreteActor) else self.actor.draw(features)

    def _soft_value(self, sample: ActionSample, q_values: th.Tensor, ent_coef: th.Tensor, stats: Stats) -> th.Tensor:
        """V = E[Q] + ent_coef · H, from the Q-values (B, N) of a sample's actions -> (B,)."""
        return th.addcmul(sample.expect(q_values), ent_coef, sample.entropy())

    def _update_actor(self, obs: PyTorchObs, ent_coef: th.Tensor, stats: Stats) -> None:
        with self.critic.frozen():
            stats["actor_loss"] = minimize(self.actor, self._actor_loss(obs, ent_coef, stats))

    @abstractmethod
    def _actor_loss(self, obs: PyTorchObs, ent_coef: th.Tensor, stats: Stats) -> th.Tensor:
        """The scalar that the actor minimizes. It must also put the policy's mean entropy into ``stats["entropy"]``."""

    def _actor_q(self, critic_features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """The Q that the actor climbs, (B, N, A) -> (B, N)."""
        q_values = self.critic.values(critic_features, actions)
        return q_values.min(0).values if self.n_target_critics is None else q_values.mean(0)

    def _optimizers(self) -> list[th.optim.Optimizer]:
        optimizers = [network.optimizer for network in self.policy.trained]
        return optimizers if self.ent_coef_optimizer is None else [*optimizers, self.ent_coef_optimizer]

    def _read_finite(self, history: list[Stats]) -> list[tuple[str, float]]:
        """Read all statistics back at once, and stop if one is not finite."""
        names = [name for stats in history for name in stats]
        numbers = th.stack([value for stats in history for value in stats.values()]).tolist() if history else []
        named = list(zip(names, numbers, strict=True))
        if not math.isfinite(sum(numbers)):
            non_finite = [name for name, number in named if not math.isfinite(number)]
            first_loss = next((name for name in non_finite if name.endswith("_loss")), non_finite[0])
            raise NonFiniteError(first_loss, self.num_timesteps, DIVERGENCE_ADVICE)
        return named

    def _log(self, history: list[Stats]) -> None:
        values: dict[str, list[float]] = {}
        for name, number in self._read_finite(history):
            values.setdefault(name, []).append(number)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, numbers in values.items():
            self.logger.record(f"train/{name}", sum(numbers) / len(numbers))


def _without_float64(obs: Any) -> Any:
    """Converted once here, and not by each network that reads them."""
    return obs.float() if isinstance(obs, th.Tensor) and obs.dtype is th.float64 else obs


def minimize(network: Model | Discriminator, loss: th.Tensor) -> th.Tensor:
    """Take one step of the network's optimizer, and return the loss as a statistic."""
    fast.minimize(network.optimizer, loss)
    return loss.detach()
