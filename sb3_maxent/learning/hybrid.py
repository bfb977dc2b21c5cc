"""
Learner parts for actions with a choice k and a continuous part x, and a temperature for each (Delalleau et al., 2019).

The optimum is nested. Each choice has the soft value of a continuous task, and the state's is a soft maximum over those:

    W(s, k) = α log ∫ exp(Q(s, k, x) / α) dx
    V(s)    = α_d log Σ_k exp(W(s, k) / α_d)

So an algorithm's own parts find W and train π(x | s, k), and the parts here add the exact sums over k.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import torch as th
from torch import nn

from sb3_maxent.functional.values import mean_bonus
from sb3_maxent.learning.actor_losses import ActorLoss, ActorResult, Prelude, States
from sb3_maxent.learning.batch import Batch, Loss, Metrics, PyTorchObs, subsample
from sb3_maxent.learning.temperature import has_start, parse_ent_coef
from sb3_maxent.learning.values import NextValue, SoftValue, Value
from sb3_maxent.networks.actors.categorical import FORBIDDEN, Choices
from sb3_maxent.networks.actors.hybrid import HybridActor, given, with_choice
from sb3_maxent.networks.critics import Critic
from sb3_maxent.networks.masked import freedom
from sb3_maxent.networks.mlp import join

# The continuous actor also learns at uniform choices, in one state of so many. Otherwise a choice that has become rare would
# keep a poor π(x | s, k), so a low W, and so stay rare.
STATES_PER_UNIFORM_CHOICE = 4
# A softmax's gradient vanishes with the probability. So a rarer choice that deserves more is raised as if it had this one.
RARE = 0.02


class DiscreteTemperature(nn.Module):
    """α_d. With one temperature for both parts, either could supply all the entropy, and the other would stop exploring."""

    fixed: th.Tensor
    optimizer: th.optim.Optimizer

    def __init__(self, ent_coef: str | float) -> None:
        super().__init__()
        self.log_ent_coef = nn.Parameter(th.zeros(()))
        self.register_buffer("fixed", th.ones(()), persistent=False)
        self.setting: str | float | None = None
        self.is_learned = False
        self.follow(ent_coef)

    def follow(self, ent_coef: str | float) -> None:
        """A number fixes α_d, ``"auto_0.1"`` learns it from that start, and ``"auto"`` learns it from where it is."""
        value, is_learned = parse_ent_coef(ent_coef)
        self.fixed.fill_(value)
        # A fixed value goes there too, for a model that later learns on from it.
        if value > 0 and (not is_learned or (has_start(ent_coef) and ent_coef != self.setting)):
            self.log_ent_coef.detach().fill_(math.log(value))
        self.setting, self.is_learned = ent_coef, is_learned

    def forward(self) -> th.Tensor:
        return self.log_ent_coef.detach().exp() if self.is_learned else self.fixed


class ChoiceValues(NamedTuple):
    """
    :param values: W for each entry of the choice's code, (B, K)
    :param actions: The whole actions at which Q was asked, (B, K·N, A)
    :param metrics: What to log
    :param q_values: W without the entropy bonus, (B, K)
    """

    values: th.Tensor
    actions: th.Tensor
    metrics: Metrics
    q_values: th.Tensor


@dataclass
class HybridValue(Value):
    """
    V = Σ_k π(k | s) W(s, k) + α_d H(π(· | s)).

    :param actor: The actor
    :param continuous: The algorithm's value, for the continuous actor
    :param temperature: α_d
    """

    actor: HybridActor
    continuous: SoftValue
    temperature: DiscreteTemperature

    def __call__(self, batch: Batch, ent_coef: th.Tensor) -> NextValue:
        features = self.actor.features(batch.next_observations)
        choices = self.actor.choices(features)
        found = self.of_choices(features, choices, lambda actions: self.continuous.target_q(batch, actions)[0], ent_coef)
        values = self.combine(choices, found.values)
        if self.continuous.is_centered:
            values = values - mean_bonus(values - _expect(choices, found.q_values), batch.discounts)
        return NextValue(values, found.actions, None, found.metrics)

    def of_choices(
        self, features: th.Tensor, choices: Choices, q: Callable[[th.Tensor], th.Tensor], ent_coef: th.Tensor
    ) -> ChoiceValues:
        """W under a Q from actions (B, N, A) to (B, N), found as the value of B·K states of a continuous task."""
        variants = choices.variants()
        sample = self.continuous.sample(join(features, variants))
        actions = with_choice(variants.flatten(0, 1), sample.actions).view(len(features), -1, self.actor.codec.dim)
        q_values, shape = q(actions).reshape(sample.actions.shape[:2]), variants.shape[:2]
        values, metrics = self.continuous.combine(sample, q_values, ent_coef)
        return ChoiceValues(values.view(shape), actions, metrics, sample.expect(q_values).view(shape))

    def combine(self, choices: Choices, values: th.Tensor) -> th.Tensor:
        """W (B, K) -> V (B,)."""
        return _expect(choices, values) + (self.temperature() * choices.entropy() if self.continuous.has_entropy else 0)

    def estimate(self, critic: Critic, obs: PyTorchObs, n_samples: int, ent_coef: th.Tensor) -> th.Tensor:
        features, q = self.actor.features(obs), partial(critic.lowest_of, critic.features(obs))
        choices = self.actor.choices(features)
        values = th.stack([self.of_choices(features, choices, q, ent_coef).values for _ in range(n_samples)])
        return self.combine(choices, values.mean(0))


def _expect(choices: Choices, values: th.Tensor) -> th.Tensor:
    """(B, K) -> (B,). Each group of the code gives an estimate of its own."""
    return (choices.probs * values).sum(1) / len(choices.codec.groups)


@dataclass
class HybridLoss(ActorLoss):
    """
    The choices climb V by an exact sum. The algorithm's loss trains the continuous actor, at one drawn choice in each state.

    :param continuous: That loss
    :param value: The part that finds W
    :param target_entropy: What a learned α_d aims at
    :param critic: The critics, whose lowest Q the actor climbs at uniform choices
    """

    actor: HybridActor
    continuous: ActorLoss
    value: HybridValue
    target_entropy: float
    critic: Critic

    def __call__(self, states: States, ent_coef: th.Tensor) -> ActorResult | Prelude:
        choices = self.actor.choices(states.features)
        answer = self._at_drawn_choices(states, choices, ent_coef)
        complete = partial(self._complete, states, choices, ent_coef)
        return complete(answer) if isinstance(answer, ActorResult) else Prelude(answer.loss, lambda: complete(answer.then()))

    def _at_drawn_choices(self, states: States, choices: Choices, ent_coef: th.Tensor) -> ActorResult | Prelude:
        """What the algorithm's loss makes of the states (s, k)."""
        with th.no_grad():
            choice = choices.draw().actions.squeeze(1)
        features, critic_features = given(states.features, choice), given(states.critic_features, choice)
        chosen = States(states.observations, features, critic_features, lambda rest: states.q(with_choice(choice, rest)))
        return self.continuous(chosen, ent_coef)

    def _loss_at_uniform_choices(self, states: States, choices: Choices, ent_coef: th.Tensor) -> th.Tensor:
        few = partial(subsample, n=math.ceil(len(states.features) / STATES_PER_UNIFORM_CHOICE))
        obs, features, critic_features = map(few, states[:3])
        uniform = choices._replace(logits=few(choices.logits)).uniform()
        answer = self._at_drawn_choices(
            States(obs, features, critic_features, partial(self.critic.lowest_of, critic_features)), uniform, ent_coef
        )
        return cast(th.Tensor, (answer if isinstance(answer, ActorResult) else answer.then()).loss) / STATES_PER_UNIFORM_CHOICE

    def _complete(self, states: States, choices: Choices, ent_coef: th.Tensor, result: ActorResult) -> ActorResult:
        """Add all else to the result at the policy's own choices, whose entropy is the one that α steers."""
        with self.actor.as_when_acting():
            with th.no_grad():
                values = self.value.of_choices(states.features, choices, states.q, ent_coef).values
            uniform_loss = self._loss_at_uniform_choices(states, choices, ent_coef)
        temperature, entropy = self.value.temperature, choices.entropy().mean()
        objective = (
            (choices.probs * values).sum(1) + revival(choices, values, temperature())
        ).mean() + temperature() * entropy
        loss = cast(th.Tensor, result.loss) + uniform_loss - objective
        result = result._replace(
            loss=loss, metrics=result.metrics | {"discrete_entropy": entropy, "discrete_ent_coef": temperature()}
        )
        if not temperature.is_learned:
            return result
        target = self.target_entropy * (freedom(states.observations, choices.codec) if choices.is_masked else 1.0)
        own_loss = Loss("discrete_ent_coef", temperature.optimizer, temperature.log_ent_coef * (entropy.detach() - target))
        return result._replace(others=(*result.others, own_loss))


def revival(choices: Choices, values: th.Tensor, discrete_ent_coef: th.Tensor) -> th.Tensor:
    """A term (B,) whose gradient raises the rare choices that W (B, K) rates higher than π does. It is 0 at the optimum."""
    log_probs = choices.log_probs
    with th.no_grad():
        probs, soft_values = log_probs.exp(), values - discrete_ent_coef * log_probs
        groups = zip(probs.split(choices.codec.groups, 1), soft_values.split(choices.codec.groups, 1), strict=True)
        advantages = th.cat([group - (shares * group).sum(1, keepdim=True) for shares, group in groups], dim=1)
        weights = ((RARE - probs).relu() * advantages.relu()).where(log_probs > FORBIDDEN / 2, 0)
    return (weights * (log_probs - log_probs.detach())).sum(1)
