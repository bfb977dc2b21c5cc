"""
Which peak of Q each of a policy's draws belongs to, by persistence-based clustering (Chazal et al., 2013).

Draws are linked to their neighbours, and a link is as high as the lowest Q along it. As a level falls from the highest Q, the
links above it join draws into groups. A group stays apart if its peak rises well above the link that meets a higher group.
"""

import math

import torch as th
from torch.nn.functional import normalize

from sb3_maxent.functional.transport import QFunction

N_LINKS = 6
# Q is taken at each link's middle. The longest could step over a narrow valley, so they get many waypoints.
N_LONGEST, N_WAYPOINTS = 64, 31
# With many axes, all draws lie far below a ridge of Q, and lucky ones look like peaks. So copies of some climb onto it.
DRAWS_PER_CLIMBER, N_CLIMBING_STEPS, FIRST_STEP = 2, 10, 0.05


def n_values(n_draws: int) -> int:
    """The most actions per state at which ``find_peaks`` asks for Q at once."""
    return max(N_LINKS * (n_draws + math.ceil(n_draws / DRAWS_PER_CLIMBER)), N_LONGEST * N_WAYPOINTS)


def find_peaks(draws: th.Tensor, q: QFunction, depth: float, n_discrete: int = 0) -> tuple[th.Tensor, th.Tensor]:
    """
    For each draw, the index of the best draw of its mode, and its own Q. Both are (B, N).

    :param draws: Coded actions, (B, N, A)
    :param q: From actions (B, M, A) to their values (B, M)
    :param depth: How far below the lower of two peaks the valley between them must lie
    :param n_discrete: How many of the first entries are one-hot. Draws that differ in those share no mode.
    """
    has_slopes, n_draws = n_discrete < draws.shape[2], draws.shape[1]
    points = th.cat([draws, _ascend(draws[:, ::DRAWS_PER_CLIMBER], q, n_discrete)], dim=1) if has_slopes else draws
    values = q(points)
    groups, values = _groups(points, values, q, depth, n_discrete)[:, :n_draws], values[:, :n_draws]
    is_together = groups.unsqueeze(1) == groups.unsqueeze(2)
    return values.unsqueeze(1).masked_fill(~is_together, -th.inf).argmax(2), values


def _ascend(actions: th.Tensor, q: QFunction, n_discrete: int) -> th.Tensor:
    """Gradient ascent within the box, (B, N, A). A step that would lower Q is not taken, and the next is half as long."""
    is_free = th.arange(actions.shape[2], device=actions.device) >= n_discrete

    def value_and_direction(points: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        with th.enable_grad():
            values = q(points := points.detach().requires_grad_())
            (gradient,) = th.autograd.grad(values.sum(), points)
        return values.detach().unsqueeze(2), normalize(gradient * is_free, dim=2)

    values, directions = value_and_direction(actions)
    steps = th.full_like(values, FIRST_STEP)
    for _ in range(N_CLIMBING_STEPS):
        trial = (actions + steps * directions).clamp(-1, 1)
        trial_values, trial_directions = value_and_direction(trial)
        rises = trial_values > values
        actions, directions = th.where(rises, trial, actions), th.where(rises, trial_directions, directions)
        values, steps = th.where(rises, trial_values, values), th.where(rises, steps, steps / 2)
    return actions


def _groups(points: th.Tensor, values: th.Tensor, q: QFunction, depth: float, n_discrete: int) -> th.Tensor:
    """A number for each point (B, N, A) with these values, which those of one mode share, (B, N)."""
    values, order = values.sort(dim=1, descending=True)
    points = points.take_along_dim(order.unsqueeze(2), dim=1)
    choices = th.stack([own[:, :n_discrete].unique(dim=0, return_inverse=True)[1] for own in points]) if n_discrete else None
    links = _links(points[..., n_discrete:], choices)
    heights = th.minimum(values.unsqueeze(2), _linked(values, links))
    if n_discrete < points.shape[2]:
        heights = th.minimum(heights, _lowest_between(points, links, q))
    peaks = th.stack([_merge(*state, depth) for state in zip(values, links, heights, strict=True)])
    return peaks.gather(1, order.argsort(dim=1))


def _links(points: th.Tensor, choices: th.Tensor | None) -> th.Tensor:
    """
    Each point's nearest ones, and the nearest that comes before it, which joins clumps that lie apart on one slope.

    :param points: The best first, (B, N, C)
    :param choices: Which discrete action each has, (B, N)
    :return: Indices (B, N, L). A point that has too few others is linked to itself.
    """
    own = th.arange(points.shape[1], device=points.device).unsqueeze(1)
    distances = th.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
    if choices is not None:
        distances.masked_fill_(choices.unsqueeze(1) != choices.unsqueeze(2), th.inf)
    nearest = distances.masked_fill(own == own.T, th.inf).topk(min(N_LINKS - 1, len(own)), largest=False)
    better = distances.masked_fill(own <= own.T, th.inf).min(2, keepdim=True)
    lengths, indices = (th.cat(both, dim=2) for both in zip(nearest, better, strict=True))
    return th.where(lengths.isfinite(), indices, own)


def _linked(rows: th.Tensor, links: th.Tensor) -> th.Tensor:
    """What the links (B, N, L) lead to, (B, N, ...) -> (B, N, L, ...)."""
    return rows[th.arange(len(rows), device=rows.device)[:, None, None], links]


def _lowest_between(draws: th.Tensor, links: th.Tensor, q: QFunction) -> th.Tensor:
    """The lowest Q at each link's waypoints, (B, N, L)."""
    starts, ends = draws.repeat_interleave(links.shape[2], dim=1), _linked(draws, links).flatten(1, 2)
    longest = (ends - starts).norm(dim=2).topk(min(N_LONGEST, starts.shape[1])).indices
    start, end = (each.take_along_dim(longest.unsqueeze(2), dim=1).unsqueeze(2) for each in (starts, ends))
    shares = th.linspace(0, 1, N_WAYPOINTS + 2, device=draws.device)[1:-1, None]
    lowest = q(start.lerp(end, shares).flatten(1, 2)).unflatten(1, (-1, N_WAYPOINTS)).amin(2)
    return q(starts.lerp(ends, 0.5)).scatter(1, longest, lowest).view_as(links)


def _merge(values: th.Tensor, links: th.Tensor, heights: th.Tensor, depth: float) -> th.Tensor:
    """Union-find over one state's links (N, L), the highest first. ``values`` fall, so a group's peak is its first draw."""
    parents, tops = list(range(len(values))), values.tolist()

    def peak(draw: int) -> int:
        while parents[draw] != draw:
            parents[draw] = parents[parents[draw]]
            draw = parents[draw]
        return draw

    levels, order = heights.flatten().sort(descending=True)
    starts, ends = (order // links.shape[1]).tolist(), links.flatten()[order].tolist()
    for level, start, end in zip(levels.tolist(), starts, ends, strict=True):
        higher, lower = sorted((peak(start), peak(end)))
        if tops[lower] - level <= depth:
            parents[lower] = higher
    return th.tensor([peak(draw) for draw in range(len(values))], device=values.device)
