"""Learner parts for the margin between routes: they measure what keeping routes costs, and fit the margin to that."""

from dataclasses import dataclass
from typing import NamedTuple

import torch as th
from torch.nn.functional import pad

from sb3_maxent.functional.resampling import Weighing
from sb3_maxent.functional.routes import SMALLEST_MARGIN, SMALLEST_SHARE, count_modes, mode_lifts, nearest_peaks
from sb3_maxent.functional.transport import CLIMBING_STEPS, QFunction
from sb3_maxent.learning.actor_losses import ActorResult, NoLoss, States
from sb3_maxent.learning.batch import Metrics, subsample
from sb3_maxent.networks.actors import BoltzmannActor, ParticleActor
from sb3_maxent.networks.actors.categorical import FORBIDDEN
from sb3_maxent.networks.margin import Margin

# The share by which the margin's state moves in one step.
RATE = 0.01
# A choice between two routes costs at most this share of the margin on average. A whole episode may cost as much.
BUDGET = 0.25
# A single costly batch counts for at most this many budgets.
LARGEST_EXCESS = 10
SMALLEST_RESTRAINT = 1e-3


@dataclass
class MarginStep:
    """
    Follows the range of Q, and restrains the margin until an episode's choices cost no more than one fork could.

    :param margin: The actor's margin
    :param n_steps: The most steps that a transition's discount spans
    """

    margin: Margin
    n_steps: int

    def __call__(self, measured: Metrics, discounts: th.Tensor) -> Metrics:
        """``measured`` has the actor loss's ``q_range`` and ``route_regret``, and ``discounts`` is the batch's, (B,)."""
        margin, q_range = self.margin, measured["q_range"]
        margin.q_range.copy_(th.where(margin.q_range > 0, margin.q_range.lerp(q_range, RATE), q_range))
        # One over the steps until an episode has ended, or is discounted away.
        turnover = 1 - discounts.mean() ** (1 / self.n_steps)
        budget = (BUDGET * margin.tolerance * margin.q_range * turnover).clamp(min=SMALLEST_MARGIN)
        slack = (1 - measured["route_regret"] / budget).clamp(min=-LARGEST_EXCESS)
        margin.restraint.mul_((RATE * slack).exp()).clamp_(SMALLEST_RESTRAINT, 1)
        return {"route_margin": margin()}


class Tried(NamedTuple):
    """Actions (B, N, A), their values (B, N), and their weights under exp(Q / α)."""

    actions: th.Tensor
    q_values: th.Tensor
    weighing: Weighing


def lift_modes(pool: Tried, scouts: Tried, q: QFunction, ent_coef: th.Tensor, margin: th.Tensor) -> tuple[Weighing, th.Tensor]:
    """Under the margin Δ: the pool's weighing, and the scouts' log weights (B, S). So particles stay in all kept modes."""
    n_pool, n_scouts = pool.q_values.shape[1], scouts.q_values.shape[1]
    # Only where a scout has ended its climb can it stand for a mode.
    n_last = n_scouts // (len(CLIMBING_STEPS) + 1)

    def joined(own: th.Tensor, other: th.Tensor) -> th.Tensor:
        return th.cat([own, other[:, -n_last:]], dim=1)

    peaks = nearest_peaks(joined(pool.actions, scouts.actions), joined(pool.q_values, scouts.q_values), q, depth=ent_coef)
    own_peaks, own_weights, scout_weights = peaks[:, :n_pool], pool.weighing.log_weights, scouts.weighing.log_weights
    kept = pool.weighing.lifted(mode_lifts(own_peaks, own_weights, margin / ent_coef), own_peaks)
    scout_lifts = mode_lifts(peaks, joined(own_weights, scout_weights), margin / ent_coef)[:, n_pool:]
    return kept, scout_weights + pad(scout_lifts, (n_scouts - n_last, 0))


def route_costs(actor: ParticleActor, features: th.Tensor, q: QFunction, ent_coef: th.Tensor) -> Metrics:
    """How many modes the policy takes in these states, and the soft value that it gives up for them."""
    kept = actor.weigh(actor.pool(actor.proposals(features)), q, ent_coef)
    assert kept.lifts is not None and kept.peaks is not None
    plain = Weighing(kept.energies - kept.lifts, kept.log_weights - kept.lifts)
    regrets = ent_coef * (plain.soft_value() - kept.soft_value())
    return {"route_regret": regrets.mean(), "n_modes": count_modes(kept.peaks, kept.shares()).mean()}


@dataclass
class ChoiceReport(NoLoss):
    """
    What the margin's step needs to know of discrete actions.

    :param n_spread: The range of Q is taken over this many states
    """

    actor: BoltzmannActor
    n_spread: int

    def __call__(self, states: States, ent_coef: th.Tensor) -> ActorResult:
        with th.no_grad():
            plain = self.actor.plain_choices(states.features)
            kept = self.actor.with_margin(plain)
            groups = subsample(plain.logits, self.n_spread).split(plain.codec.groups, dim=1)
            highest = th.stack([group.amax(1) for group in groups]).sum(0)
            lowest = th.stack([group.masked_fill(group < FORBIDDEN / 2, th.inf).amin(1) for group in groups]).sum(0)
            metrics = {
                "q_range": ent_coef * (highest.max() - lowest.min()),
                "route_regret": ent_coef * (kept.probs * (kept.log_probs - plain.log_probs)).sum(1).mean(),
                "n_modes": (kept.probs >= SMALLEST_SHARE).sum(1).float().mean() / len(groups),
            }
            return ActorResult(None, plain.entropy().mean(), metrics)
