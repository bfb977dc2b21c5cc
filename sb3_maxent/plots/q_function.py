"""The Q-function of one state over a two-dimensional action space, with the policy's samples on top."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.contour import QuadContourSet
from matplotlib.ticker import MaxNLocator

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.observations import map_parts
from sb3_maxent.plots.sampling import seeded_samples

GRID_SIZE = 64
# Pale, so that the samples stand out.
Q_COLORS = LinearSegmentedColormap.from_list("q_values", ["#FFFFFF", "#E3EDF6", "#AECBE4", "#5B9BCB"])
SAMPLE_COLOR = "#A50F15"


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
    Draw the contours of Q(obs, a), darker where it is higher, and actions sampled from the policy.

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
    with seeded_samples(model, seed):
        q_values = model.q_values(obs, np.stack([x.ravel(), y.ravel()], axis=-1)).reshape(x.shape)
        actions = model.sample_actions(obs, n_samples)
    filled = draw_surface(ax, x, y, q_values, actions)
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


def add_color_bar(ax: Axes, contours: QuadContourSet, label: str = "") -> None:
    bar = ax.inset_axes((1.04, 0, 0.04, 1))
    ax.figure.colorbar(contours, cax=bar, ticks=MaxNLocator(4), label=label)
    bar.tick_params(labelsize=8)
