"""The one update that all algorithms share: critics, actor, temperature, targets."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, cast

import torch as th

from sb3_maxent.errors import DIVERGENCE_ADVICE, NonFiniteError
from sb3_maxent.learning.actor_losses import ActorLoss, ActorResult, Prelude, States
from sb3_maxent.learning.auxiliary import Auxiliary, Bonus, CriticPenalty, Reward
from sb3_maxent.learning.batch import Batch, Loss, Metrics, Number, PyTorchObs, Scalars, add_missing, logged_share, subsample
from sb3_maxent.learning.logged import Cloning
from sb3_maxent.learning.routes import MarginStep
from sb3_maxent.learning.temperature import Temperature
from sb3_maxent.learning.values import Value
from sb3_maxent.networks.critics import Critic, Target
from sb3_maxent.networks.masked import freedom
from sb3_maxent.networks.mlp import dense_path
from sb3_maxent.networks.optimizers import minimize
from sb3_maxent.policies import MaxEntPolicy
from sb3_maxent.spaces import DiscreteCodec

# The names of the steps that one update takes: "critic", "actor" or "cloning", "targets", and those of auxiliary steps.
Phase = frozenset[str]
# A batch for each step that has a source of its own. The other steps read that of "critic".
Batches = dict[str, Batch]


class Update(NamedTuple):
    """
    What an update tells the outside.

    :param metrics: Scalars to log. A compiled update on a CPU gives Python numbers.
    :param errors: The size of each transition's Bellman error, (B,), if the critics' batch had weights
    """

    metrics: dict[str, Any]
    errors: th.Tensor | None


@dataclass
class Learner:
    """
    Updates the networks from tensors alone. Its parts return losses, and only the Learner steps optimizers.

    It keeps no state of its own, so a model assembles it anew whenever its attributes may have changed.

    :param policy: The owner of the networks
    :param critic: The critics
    :param temperature: The owner of α
    :param value: The part that gives V(s')
    :param actor_loss: The part that improves the actor
    :param reward: The part that replaces the batch's rewards, if any
    :param auxiliaries: The steps of further networks
    :param averages_critics: Whether the actor follows the mean of the critics, as in REDQ and TQC, and not the lowest
    :param policy_delay: Critic updates per update of the actor and the temperature
    :param target_update_interval: Critic updates per move of the targets
    :param dtype: Type of the hidden products
    :param max_grad_norm: The norm to which each network's gradient is clipped, if any
    :param critic_penalty: The part that adds to the critics' loss, if any
    :param cloning: The part that draws the actor towards logged actions, if any
    :param bonus: The part that adds to the critics' target, if any
    :param margin_step: The part that fits the actor's margin between routes, if it has one
    """

    #: Whether all that the update reads can be reached from these fields, as a traced graph needs
    is_traceable: ClassVar[bool] = True
    policy: MaxEntPolicy
    critic: Critic
    temperature: Temperature
    value: Value
    actor_loss: ActorLoss
    reward: Reward | None = None
    auxiliaries: tuple[Auxiliary, ...] = ()
    averages_critics: bool = False
    policy_delay: int = 1
    target_update_interval: int = 1
    dtype: th.dtype = th.float32
    max_grad_norm: float | None = None
    critic_penalty: CriticPenalty | None = None
    cloning: Cloning | None = None
    bonus: Bonus | None = None
    margin_step: MarginStep | None = None

    def phase(self, number: int) -> Phase:
        """The steps of the update with this number, counted from 1."""
        actor_step = "cloning" if self.cloning is not None and number <= self.cloning.n_updates else "actor"
        intervals = {"critic": 1, actor_step: self.policy_delay, "targets": self.target_update_interval}
        intervals |= {auxiliary.name: auxiliary.interval for auxiliary in self.auxiliaries}
        return frozenset(name for name, interval in intervals.items() if number % interval == 0)

    def update(self, batches: Batches, scalars: Scalars, phase: Phase) -> Update:
        """Take the phase's steps. This is the code that is traced and compiled, so it never reads a tensor's value."""

        def batch_of(step: str) -> Batch:
            return batches[step if step in batches else "critic"]

        ent_coef = self.temperature()
        metrics, errors = {"ent_coef": ent_coef}, None
        auxiliaries = [auxiliary for auxiliary in self.auxiliaries if auxiliary.name in phase]
        with dense_path(self.dtype):
            for auxiliary in (auxiliary for auxiliary in auxiliaries if auxiliary.comes_first):
                metrics |= self.update_auxiliary(auxiliary, batch_of(auxiliary.name), scalars)
            if "critic" in phase:
                critic_metrics, errors = self.update_critic(batch_of("critic"), ent_coef, scalars)
                metrics |= critic_metrics
            if "actor" in phase:
                # Where both report a figure, the one that describes the critics' target is kept.
                with self.actor_loss.actor.updating():
                    add_missing(metrics, self.update_actor(batch_of("actor"), ent_coef, scalars))
                # Under a user's loss that does not measure the routes, the margin stays as it is.
                if self.margin_step is not None and "critic" in phase and "q_range" in metrics:
                    metrics |= self.margin_step(metrics, batch_of("critic").discounts)
            elif "cloning" in phase and self.cloning is not None:
                with self.cloning.actor.updating():
                    metrics |= self.step(Loss("cloning", self.cloning.actor.optimizer, self.cloning(batch_of("critic"))))
            elif "critic" in phase and self.actor_loss.trains_value:
                metrics |= self.update_value(batch_of("critic").observations, ent_coef)
            if "targets" in phase:
                self.policy.target_updater.step(scalars.tau)
            for auxiliary in (auxiliary for auxiliary in auxiliaries if not auxiliary.comes_first):
                metrics |= self.update_auxiliary(auxiliary, batch_of(auxiliary.name), scalars)
        return Update({name: value.detach() for name, value in metrics.items()}, errors)

    def update_critic(self, batch: Batch, ent_coef: th.Tensor, scalars: Scalars) -> Update:
        """Regress Q(s, a) on the soft Bellman backup r + γ V(s')."""
        with th.no_grad():
            batch = batch if self.reward is None else batch._replace(rewards=self.reward(batch))
            next_value = self.value(batch, ent_coef)
            values = batch.backup(next_value.values, scalars.reward_scale)
            values = values if self.bonus is None else values + self.bonus(batch, ent_coef)
            target = Target(values, batch.discounts, next_value.outputs, next_value.enumerated)
        outputs = self.critic.td_outputs(batch.observations, batch.actions, batch.next_observations, next_value.actions)
        losses, errors = self.critic.losses(outputs, target), None
        if batch.weights is not None:
            losses = losses * batch.weights
            errors = (self.critic.mean(outputs.detach()).squeeze(2) - target.values).abs().mean(0)
        loss = Loss("critic", self.critic.optimizer, losses.sum() / len(target.values), next_value.metrics)
        metrics = self.step(loss if self.critic_penalty is None else loss.plus(*self.critic_penalty(batch, scalars)))
        self.critic.project_weights()
        return Update(metrics, errors)

    def update_actor(self, batch: Batch, ent_coef: th.Tensor, scalars: Scalars) -> Metrics:
        """Move the actor towards exp(Q / α), and α towards the entropy's target."""
        obs = subsample(batch.observations, self.actor_loss.n_states)
        result = self.actor_result(obs, ent_coef)
        losses = [] if result.loss is None else [Loss("actor", self.actor_loss.actor.optimizer, result.loss)]
        if self.cloning is not None and self.cloning.weight is not None:
            with self.cloning.actor.as_when_acting():
                cloning_loss = self.cloning(batch)
            term = self.cloning.weight * logged_share(batch) * cloning_loss
            losses = [loss.plus(term, {"cloning_loss": cloning_loss}) for loss in losses]
        metrics = dict(result.metrics) if result.entropy is None else {"entropy": result.entropy, **result.metrics}
        if self.temperature.is_learned:
            if result.entropy is None:
                raise ValueError("A learned temperature needs the policy's entropy from the actor's loss. Fix ent_coef.")
            losses.append(self.temperature.loss(result.entropy, self.target_entropy(obs, scalars)))
        for loss in (*losses, *result.others):
            metrics |= self.step(loss)
        return metrics

    def target_entropy(self, obs: PyTorchObs, scalars: Scalars) -> Number:
        """What α aims at in these states. Masks lower it, unless the masked part has a temperature of its own."""
        codec = self.policy.codec
        is_masked = self.policy.action_masking and isinstance(codec, DiscreteCodec)
        return scalars.target_entropy * freedom(obs, codec) if is_masked else scalars.target_entropy  # type: ignore[arg-type]

    def update_value(self, obs: PyTorchObs, ent_coef: th.Tensor) -> Metrics:
        """The value network's step alone. The critics' targets rest on it, so it does not wait for a delayed actor."""
        return self.step(cast(Prelude, self.actor_loss(self.encode(obs), ent_coef)).loss)

    def update_auxiliary(self, auxiliary: Auxiliary, batch: Batch, scalars: Scalars) -> Metrics:
        metrics = self.step(auxiliary(batch, scalars))
        auxiliary.after_step(scalars)
        return metrics

    def step(self, loss: Loss) -> Metrics:
        """One step of the loss's optimizer."""
        is_network = loss.optimizer is not self.temperature.ent_coef_optimizer
        minimize(loss.optimizer, loss.value, self.max_grad_norm if is_network else None)
        return {f"{loss.name}_loss": loss.value, **loss.metrics}

    def actor_result(self, obs: PyTorchObs, ent_coef: th.Tensor) -> ActorResult:
        return self.ask_actor_loss(self.encode(obs), ent_coef)

    def ask_actor_loss(self, states: States, ent_coef: th.Tensor) -> ActorResult:
        """The part's result, after the step of another network if it asks for one."""
        answer = self.actor_loss(states, ent_coef)
        if isinstance(answer, ActorResult):
            return answer
        metrics = self.step(answer.loss)
        result = answer.then()
        return result._replace(metrics=metrics | result.metrics)

    def encode(self, obs: PyTorchObs) -> States:
        """Run the encoders once, however many actions the actor's loss then tries."""
        features, critic_features = self.policy.features_for_actor_loss(obs)
        return States(obs, features, critic_features, partial(self.actor_q, critic_features))

    def actor_q(self, critic_features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """The Q that the actor climbs, (B, N, A) -> (B, N)."""
        q_values = self.critic.values(critic_features, actions)
        return q_values.mean(0) if self.averages_critics else q_values.min(0).values

    def soft_value(self, obs: PyTorchObs, n_samples: int) -> th.Tensor:
        """V under the online networks, (B,)."""
        return self.value.estimate(self.critic, obs, n_samples, self.temperature())


def mean_metrics(history: list[dict[str, Any]], step: int) -> dict[str, float]:
    """
    Each metric's mean over the updates that gave it. One that is not finite stops training.

    :param history: The metrics of each update, as tensors or numbers
    :param step: The environment step, for the error
    """
    if len(history) == 1 and all(type(value) is float and math.isfinite(value) for value in history[0].values()):
        return history[0]
    tensors = [value for metrics in history for value in metrics.values() if isinstance(value, th.Tensor)]
    # All at once, so that a GPU is waited for only once. A hook's own tensors may be on the CPU.
    read = iter(th.stack([tensor.to(tensors[0].device) for tensor in tensors]).tolist() if tensors else ())
    numbers = [
        (name, next(read) if isinstance(value, th.Tensor) else value) for metrics in history for name, value in metrics.items()
    ]
    if non_finite := [name for name, number in numbers if not math.isfinite(number)]:
        first_loss = next((name for name in non_finite if name.endswith("_loss")), non_finite[0])
        raise NonFiniteError(first_loss, step, DIVERGENCE_ADVICE)
    by_name: dict[str, list[float]] = {}
    for name, number in numbers:
        by_name.setdefault(name, []).append(number)
    return {name: sum(values) / len(values) for name, values in by_name.items()}
