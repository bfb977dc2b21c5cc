"""One state's Q-function along one or two action axes, with the policy's samples."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.plots.action_axes import ActionAxis
from sb3_maxent.plots.q_function import GRID_SIZE, SAMPLE_COLOR, add_color_bar, draw_surface
from sb3_maxent.spaces import make_codec

N_SAMPLES, N_DOTS, N_BINS, N_LINE_POINTS = 1000, 100, 40, 201
MOST_BARS = 64
Q_COLOR = "#0072B2"
BARS: dict[str, Any] = dict(color=SAMPLE_COLOR, alpha=0.3, linewidth=0)
HELD: dict[str, Any] = dict(color="black", marker="D", markersize=8, markerfacecolor="none", linestyle="", zorder=4)
FORBIDDEN: dict[str, Any] = dict(color="0.45", marker="x", markersize=5, linestyle="")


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
    """

    def __init__(self, model: MaxEntAlgorithm, state: State) -> None:
        self.model, self.state, self.codec = model, state, make_codec(model.action_space)
        actions = model.sample_actions(state.obs, N_SAMPLES, state=state.memory, action_masks=state.masks)
        self.samples = self.codec.as_array(actions).reshape(N_SAMPLES, -1)
        self.best = self.samples[self._q_values(self.samples).argmax()]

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
