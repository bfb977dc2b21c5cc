"""
What a sampler of K Gaussians needs besides SVGD to follow π ∝ exp(Q / α).

SVGD follows Q's gradient at the sampler's own draws, so it never learns of a mode that it has no draws in. Scouts find such
modes: they are uniform actions that have climbed Q. The weights are those of ``resampling``.
"""

from collections.abc import Callable

import torch as th
from torch.nn.functional import one_hot

# From actions (B, N, A) to their values (B, N).
QFunction = Callable[[th.Tensor], th.Tensor]
# The root mean square of each of a scout's steps. They cross a third of the box, and end within about 0.1 of a peak.
CLIMBING_STEPS = (0.4, 0.2, 0.1)
# Scouts stay off the bounds, whose preimages under the tanh are infinitely far away.
SCOUT_BOUND = 0.98
# A Gaussian is spare if less than this share of an even load, 1 / K, depends on it alone.
SPARE_LOAD = 0.5
# Keeps a length's inverse, and its gradient, finite at zero.
SMALLEST_SQUARE = 1e-12


def width_loss(scores: th.Tensor, offsets: th.Tensor, log_stds: th.Tensor) -> th.Tensor:
    """
    A loss that makes each Gaussian as wide as its mode: its gradient for log σ is that of KL(Gaussian ‖ π).

    SVGD cannot tell a wide Gaussian from many narrow ones side by side. With many axes, those leave most of a mode empty.

    :param scores: ∇log π at draws before the tanh, (B, J, A)
    :param offsets: Each draw minus the mean of its Gaussian, (B, J, A)
    :param log_stds: That Gaussian's log σ, (B, J, A)
    :return: (B,)
    """
    return -((1 + scores * offsets).detach() * log_stds).sum(-1).mean(1)


def even_homes(count: int, dim: int) -> th.Tensor:
    """Actions (count, dim) that are each the nearest for about the same share of the box: k-means on uniform actions."""
    actions = 2 * th.rand(64 * count, dim) - 1
    homes = actions[:count]
    for _ in range(20):
        members = one_hot(th.cdist(actions, homes).argmin(1), count).T.float()
        homes = members @ actions / members.sum(1, keepdim=True).clamp(min=1)
    return homes


def climb(actions: th.Tensor, q: QFunction) -> tuple[th.Tensor, th.Tensor]:
    """
    Move actions up the gradient of Q. With many axes a uniform action hits no peak, but one that climbs finds some.

    :param actions: Where to start, (B, U, A)
    :param q: From actions to their values, (B, U)
    :return: The scouts (B, S, A) and their values (B, S). Every stop on the way is one, since a step can overshoot a peak.
    """
    path, q_values = [actions.clamp(-SCOUT_BOUND, SCOUT_BOUND)], []
    for step in CLIMBING_STEPS:
        stop = path[-1].detach().requires_grad_()
        q_values.append(q(stop))
        (gradient,) = th.autograd.grad(q_values[-1].sum(), stop)
        direction = gradient * (gradient.square().mean(-1, keepdim=True) + SMALLEST_SQUARE).rsqrt()
        path.append((path[-1] + step * direction).clamp(-SCOUT_BOUND, SCOUT_BOUND))
    return th.cat(path, dim=1), th.cat([*q_values, q(path[-1])], dim=1).detach()


def shortage(log_weights: th.Tensor, log_partition: th.Tensor) -> th.Tensor:
    """
    How badly the pool lacks draws at each scout: 0 until π is e times as dense there as the pool, and 1 from e⁶ times on.

    So a mode with no Gaussian at all wins a tug of war against modes that only have too few.

    :param log_weights: The scouts' log importance weights, (B, S)
    :param log_partition: V / α, (B,)
    """
    return ((log_weights - log_partition.unsqueeze(1) - 1) / 5).clamp(0, 1)


def is_spare(shares: th.Tensor, log_probs: th.Tensor) -> th.Tensor:
    """
    Whether the policy can do without each Gaussian, because its draw has little weight or others draw there too.

    :param shares: The policy's share of each Gaussian's draw, (B, K)
    :param log_probs: The log density of each of those draws under each Gaussian, (B, K, K)
    """
    return shares * log_probs.softmax(2).diagonal(dim1=1, dim2=2) < SPARE_LOAD / shares.shape[1]


def relocation_loss(
    means: th.Tensor, log_stds: th.Tensor, homes: th.Tensor, spare: th.Tensor, scouts: th.Tensor, shortages: th.Tensor
) -> th.Tensor:
    """
    Each scout pulls a spare Gaussian towards itself: a birth-death move (Lu et al., 2019), made in small steps.

    It takes the one whose home is nearest. Homes are fixed, so the scouts of one mode agree on a Gaussian for as long as it
    travels, and those of different modes mostly take different ones. The loss is the Wasserstein distance between
    the two, so a Gaussian that straddles several modes is also drawn together.

    :param means: The Gaussians' means before the tanh, (B, K, A)
    :param log_stds: Their log standard deviations, (B, K, A)
    :param homes: An action for each Gaussian, (K, A)
    :param spare: Which of them may move, (B, K)
    :param scouts: Actions, (B, S, A)
    :param shortages: Each scout's part in the pull, (B, S). They share it, so a mode that few of them find gets no less.
    :return: A scalar
    """
    distances = (scouts.unsqueeze(2) - homes).square().sum(-1).masked_fill(~spare.unsqueeze(1), th.inf)
    chosen = distances.argmin(2, keepdim=True).expand_as(scouts)
    squares = (means.gather(1, chosen) - scouts.atanh()).square() + (2 * log_stds.gather(1, chosen)).exp()
    lengths = (squares.sum(-1) + SMALLEST_SQUARE).sqrt()
    pulls = shortages * spare.any(1, keepdim=True)
    return (pulls * lengths).sum() / pulls.sum().clamp(min=1)
