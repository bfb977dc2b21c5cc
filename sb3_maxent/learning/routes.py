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
from sb3_maxent.networks.actors import BoltzmannActor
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


def lift_modes(
    pool: Tried, scouts: Tried, q: QFunction, ent_coef: th.Tensor, margin: th.Tensor
) -> tuple[Weighing, Weighing, Metrics]:
    """The weights of a pool and of its scouts under the margin Δ, and what the margin's step needs to know."""
    n_pool, n_scouts = pool.q_values.shape[1], scouts.q_values.shape[1]
    # Only where a scout has ended its climb can it stand for a mode.
    n_last = n_scouts // (len(CLIMBING_STEPS) + 1)
    actions, q_values, log_weights = (
        th.cat([own, other[:, -n_last:]], dim=1)
        for own, other in zip((*pool[:2], pool.weighing.log_weights), (*scouts[:2], scouts.weighing.log_weights), strict=True)
    )
    peaks = nearest_peaks(actions, q_values, q, depth=ent_coef)
    kept = pool.weighing.lifted(mode_lifts(peaks[:, :n_pool], pool.weighing.log_weights, margin / ent_coef))
    scout_lifts = pad(mode_lifts(peaks, log_weights, margin / ent_coef)[:, n_pool:], (n_scouts - n_last, 0))
    metrics = {
        "q_range": pool.q_values.max() - pool.q_values.min(),
        "route_regret": ent_coef * (pool.weighing.soft_value() - kept.soft_value()).mean(),
        "n_modes": count_modes(peaks[:, :n_pool], kept.shares()).mean(),
    }
    return kept, scouts.weighing.lifted(scout_lifts), metrics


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
            energies = subsample(plain.logits, self.n_spread)
            lowest = energies.masked_fill(energies < FORBIDDEN / 2, th.inf).min()
            metrics = {
                "q_range": ent_coef * (energies.max() - lowest),
                "route_regret": ent_coef * (kept.probs * (kept.log_probs - plain.log_probs)).sum(1).mean(),
                "n_modes": (kept.probs >= SMALLEST_SHARE).sum(1).float().mean(),
            }
            return ActorResult(None, plain.entropy().mean(), metrics)
