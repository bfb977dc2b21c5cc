"""One state's Q-function along one or two axes of any action space, with the policy's samples."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.contour import QuadContourSet
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.checks import check_count
from sb3_maxent.observations import map_parts
from sb3_maxent.spaces import ActionCodec, make_codec

MOST_DEFAULT_AXES = 8
GRID_SIZE = 64
# Pale, so that the samples stand out.
Q_COLORS = LinearSegmentedColormap.from_list("q_values", ["#FFFFFF", "#E3EDF6", "#AECBE4", "#5B9BCB"])
SAMPLE_COLOR = "#A50F15"
N_SAMPLES, N_DOTS, N_BINS, N_LINE_POINTS = 1000, 100, 40, 201
MOST_BARS, MOST_MODES = 64, 8
LABEL_SIZE = 0.08  # of a panel
Q_COLOR = "#0072B2"
BARS: dict[str, Any] = dict(color=SAMPLE_COLOR, alpha=0.3, linewidth=0)
HELD: dict[str, Any] = dict(color="black", marker="D", markersize=8, markerfacecolor="none", linestyle="", zorder=4)
FORBIDDEN: dict[str, Any] = dict(color="0.45", marker="x", markersize=5, linestyle="")
MODE_LABEL: dict[str, Any] = dict(textcoords="offset points", ha="center", size=8, zorder=5, annotation_clip=False)
MODE_LABEL |= dict(bbox=dict(boxstyle="round,pad=0.15", color="white", alpha=0.85), arrowprops=dict(arrowstyle="-", shrinkB=0))


class ActionAxis(NamedTuple):
    """
    :param column: Its place in the flat action, where discrete entries come first
    :param name: Such as ``action[2]``
    :param mask_entries: Where a discrete one's values lie in an action mask. A continuous one has None.
    """

    column: int
    name: str
    low: float
    high: float
    mask_entries: slice | None = None

    @property
    def is_discrete(self) -> bool:
        return self.mask_entries is not None

    def values(self, n: int) -> np.ndarray:
        """All values of a discrete axis, or ``n`` evenly spaced ones of a continuous axis."""
        return np.arange(self.low, self.high + 1) if self.is_discrete else np.linspace(self.low, self.high, n)


def action_axes(space: spaces.Space) -> list[ActionAxis]:
    """Return an axis for each entry of the flat action."""
    codec = make_codec(space)
    ranges: list[tuple[float, float, slice | None]] = []
    if choices := codec.discrete:
        for start, size, offset in zip(choices.starts, choices.sizes, choices.offsets, strict=True):
            ranges.append((start, start + size - 1, slice(offset, offset + size)))
    if box := codec.continuous:
        ranges += [(float(low), float(high), None) for low, high in zip(box.space.low.flat, box.space.high.flat, strict=True)]
    return [ActionAxis(column, name, *ranges[column]) for column, name in enumerate(_names(codec))]


def _names(codec: ActionCodec) -> list[str]:
    """Each entry as Python would index it."""
    parts: dict[tuple, Any] = codec.layout.parts if codec.layout else {(): codec.space}
    return [
        "action" + "".join(f"[{key!r}]" for key in (*path, *(index if np.prod(part.shape) > 1 else ())))
        for path, part in parts.items()
        for index in np.ndindex(part.shape)
    ]


def choose_axes(space: spaces.Space, columns: Sequence[int] | None) -> list[ActionAxis]:
    """Return the axes with these numbers, or else the first ones that have more than one value."""
    axes = action_axes(space)
    if columns is None:
        return [axis for axis in axes if axis.low < axis.high][:MOST_DEFAULT_AXES]
    chosen = [axes[check_count("An action axis", column, 0, len(axes) - 1)] for column in columns]
    if not chosen or len(set(columns)) < len(chosen):
        raise ValueError(f"Name at least one action axis, and each only once, not {list(columns)}.")
    for axis in chosen:
        if axis.low == axis.high:
            raise ValueError(f"{axis.name} is always {axis.low:g}, so Q cannot be drawn along it. Choose another axis.")
    return chosen


def check_q_can_be_drawn(model: MaxEntAlgorithm) -> None:
    """Refuse a model whose Q-function is not one surface for each observation."""
    space = model.action_space
    if not isinstance(space, spaces.Box) or space.shape != (2,):
        raise ValueError(
            f"A Q-function can be drawn over a Box of two actions, not {space}. Use plot_q_along_episode for others."
        )
    check_has_no_memory(model)


def check_has_no_memory(model: MaxEntAlgorithm) -> None:
    if model.policy.is_recurrent:
        raise ValueError(
            "A recurrent policy's Q-function depends on the episode so far, so it cannot be drawn for an observation alone. "
            "Draw it along an episode, with plot_q_along_episode or with `sb3-maxent plot` without --state."
        )


def plot_q_function(ax: Axes, model: MaxEntAlgorithm, obs: Any, n_samples: int = 100, seed: int = 0) -> QuadContourSet:
    """
    Draw the contours of Q(obs, a), darker where it is higher, actions sampled from the policy, and the shares of its modes.

    :param ax: The axes to draw on
    :param model: A model without memory, whose actions are a Box of two numbers
    :param obs: One raw observation
    :param n_samples: How many actions to draw
    :param seed: Seed of the samples
    :return: The filled contours, for a colour bar
    """
    check_q_can_be_drawn(model)
    space: Any = model.action_space
    obs = map_parts(partial(np.asarray, dtype=np.float32), obs)
    x, y = np.meshgrid(*np.linspace(space.low, space.high, GRID_SIZE).T)
    with model.owners.controller.seeded(seed):
        q_values = model.q_values(obs, np.stack([x.ravel(), y.ravel()], axis=-1)).reshape(x.shape)
        actions = model.sample_actions(obs, n_samples)
        modes = model.modes(obs)
    filled = draw_surface(ax, x, y, q_values, actions)
    label_modes(ax, [(*mode.action, mode.share) for mode in modes])
    ax.set(aspect="equal", xlabel="$a_1$", ylabel="$a_2$")
    return filled


def draw_surface(ax: Axes, x: np.ndarray, y: np.ndarray, q_values: np.ndarray, actions: np.ndarray) -> QuadContourSet:
    """Draw Q-values on a grid as filled contours, and actions (N, 2) as dots."""
    filled = ax.contourf(x, y, q_values, levels=14, cmap=Q_COLORS)
    ax.contour(filled, colors="white", linewidths=0.5, linestyles="solid")
    ax.scatter(
        actions[:, 0], actions[:, 1], s=16, color=SAMPLE_COLOR, edgecolors="white", linewidths=0.5, clip_on=False, zorder=3
    )
    ax.locator_params(nbins=4)
    return filled


def label_modes(ax: Axes, modes: list[tuple[float, ...]]) -> None:
    """Point at the most frequent modes, given as x, y and share, if there are several. Those at one place add up."""
    size = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    labels: dict[tuple[float, float], float] = {}
    for x, y, share in modes:
        place = next((other for other in labels if (abs(np.subtract(other, (x, y))) < LABEL_SIZE * size).all()), (x, y))
        labels[place] = labels.get(place, 0.0) + share
    if len(labels) < 2:
        return
    for (x, y), share in list(labels.items())[:MOST_MODES]:
        ax.annotate(f"{share:.0%}", (x, y), (0, -18 if y > np.mean(ax.get_ylim()) else 12), **MODE_LABEL)


def add_color_bar(ax: Axes, contours: QuadContourSet, label: str = "") -> None:
    bar = ax.inset_axes((1.04, 0, 0.04, 1))
    ax.figure.colorbar(contours, cax=bar, ticks=MaxNLocator(4), label=label)
    bar.tick_params(labelsize=8)


class State(NamedTuple):
    """
    :param obs: One raw observation
    :param memory: A recurrent policy's state there
    :param masks: The action mask there (M,), if the model obeys masks
    """

    title: str
    obs: Any
    memory: Any = None
    masks: np.ndarray | None = None


class QSlices:
    """
    The policy's samples in a state, and Q along lines and planes through the sample that has the highest Q.

    :ivar samples: Flat actions, (N, A)
    :ivar best: That sample, (A,)
    :ivar modes: The flat action (A,) and the share of each of the policy's modes
    """

    def __init__(self, model: MaxEntAlgorithm, state: State) -> None:
        self.model, self.state, self.codec = model, state, make_codec(model.action_space)
        actions = model.sample_actions(state.obs, N_SAMPLES, state=state.memory, action_masks=state.masks)
        self.samples = self.codec.as_array(actions).reshape(N_SAMPLES, -1)
        self.best = self.samples[self._q_values(self.samples).argmax()]
        modes = model.modes(state.obs, state=state.memory, action_masks=state.masks) if self.codec.continuous else []
        self.modes = [(self.codec.as_array(mode.action).ravel(), mode.share) for mode in modes]

    def along(self, axes: list[ActionAxis], values: list[np.ndarray]) -> np.ndarray:
        """Return Q where these axes take these values, which have one shape, and the others those of ``best``."""
        actions = np.tile(self.best, (values[0].size, 1))
        for axis, own in zip(axes, values, strict=True):
            actions[:, axis.column] = own.ravel()
        return self._q_values(actions).reshape(values[0].shape)

    def _q_values(self, flat: np.ndarray) -> np.ndarray:
        actions = self.codec.as_actions(flat.reshape(-1, *self.codec.shape))
        values = self.model.q_values(self.state.obs, actions, state=self.state.memory, action_masks=self.state.masks)
        if not np.isfinite(values).all():
            raise ValueError("The model's Q-values are not finite, so they cannot be drawn. Its training has diverged.")
        return values


def draw_plane(ax: Axes, slices: QSlices, axes: list[ActionAxis]) -> None:
    """Draw Q over two continuous axes as contours, and some samples as dots."""
    columns = [axis.column for axis in axes]
    x, y = np.meshgrid(*(axis.values(GRID_SIZE) for axis in axes))
    contours = draw_surface(ax, x, y, slices.along(axes, [x, y]), slices.samples[:N_DOTS, columns])
    add_color_bar(ax, contours, "Q-value")
    ax.plot(*slices.best[columns], clip_on=False, **HELD)
    label_modes(ax, [(*action[columns], share) for action, share in slices.modes])
    ax.set_xlabel(axes[0].name, parse_math=False)
    ax.set_ylabel(axes[1].name, parse_math=False)


def draw_line(ax: Axes, slices: QSlices, axis: ActionAxis) -> None:
    """Draw Q along one axis, over a histogram of the samples. A forbidden action has a cross, and no Q."""
    values, masks = axis.values(N_LINE_POINTS), slices.state.masks
    is_allowed = masks[axis.mask_entries] if masks is not None and axis.is_discrete else np.ones(len(values), bool)
    style = "-" if not axis.is_discrete else "o" if len(values) <= MOST_BARS else "."
    allowed, best = values[is_allowed], slices.best[axis.column]
    q_values = slices.along([axis], [allowed])
    ax.plot(allowed, q_values, style, color=Q_COLOR)
    ax.plot(best, np.interp(best, allowed, q_values), **HELD)
    ax.plot(values[~is_allowed], np.full((~is_allowed).sum(), 0.05), transform=ax.get_xaxis_transform(), **FORBIDDEN)
    ax.set_xlabel(axis.name, parse_math=False)
    ax.set_ylabel("Q-value", color=Q_COLOR)
    ax.margins(y=0.12)
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.yaxis.set_major_locator(MaxNLocator(4))
    if axis.is_discrete:
        ax.set_xlim(axis.low - 0.6, axis.high + 0.6)
        ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    else:
        places = [(action[axis.column], share) for action, share in slices.modes]
        label_modes(ax, [(x, np.interp(x, allowed, q_values), share) for x, share in places])
    _draw_histogram(ax, slices.samples[:, axis.column], axis)


def _draw_histogram(ax: Axes, samples: np.ndarray, axis: ActionAxis) -> None:
    twin: Any = ax.twinx()
    weights = np.full(len(samples), 1 / len(samples))
    if axis.is_discrete and axis.high - axis.low < MOST_BARS:
        twin.hist(samples, np.arange(axis.low - 0.5, axis.high + 1), weights=weights, rwidth=0.7, **BARS)
    else:
        twin.hist(samples, N_BINS, range=(axis.low, axis.high), weights=weights, histtype="stepfilled", **BARS)
    twin.set_ylabel("Samples", color=SAMPLE_COLOR)
    twin.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    twin.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    # The bars go behind Q.
    ax.set_zorder(twin.get_zorder() + 1)
    ax.patch.set_visible(False)
