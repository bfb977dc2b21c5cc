"""Where over a point maze VDS's ensemble disagrees, and which goals it draws, as training goes on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from sb3_maxent.algorithms.vds import VDS
from sb3_maxent.buffers.state import held_rows
from sb3_maxent.checks import check_count
from sb3_maxent.envs.goal_maze import pixel_positions, to_cells

PIXELS_PER_CELL = 4


class CurriculumSnapshot(NamedTuple):
    """
    :param step: The step at which it was taken
    :param start: The position where episodes start
    :param spread: The members' standard deviation at the start, for a goal at each pixel; NaN in the walls
    :param goals: The goals of the latest episodes, (N, 2)
    """

    step: int
    start: np.ndarray
    spread: np.ndarray
    goals: np.ndarray


def curriculum_snapshot(model: VDS, n_goals: int = 100) -> CurriculumSnapshot:
    """
    Record the state of the curriculum. The model goes on training exactly as it would have.

    :param model: A ``VDS`` whose env is one of the point mazes
    :param n_goals: How many of the latest episodes' goals to keep
    """
    if not isinstance(model, VDS) or model.env is None or model.replay_buffer is None or not model.env.has_attr("walls"):
        raise ValueError("The model must be a VDS whose env is a point maze, such as MaxEnt/MazeA-v0. Pass env to load.")
    walls, start = (model.env.get_attr(name, 0)[0] for name in ("walls", "start"))
    pixels = pixel_positions(PIXELS_PER_CELL * len(walls))
    values = model.ensemble_values({"observation": start, "achieved_goal": start}, pixels.reshape(-1, 2))
    spread = np.where(walls[to_cells(pixels, len(walls))], np.nan, values.std(0).reshape(pixels.shape[:2]))

    buffer = model.replay_buffer
    oldest_first = held_rows(buffer)
    is_first_step = buffer.ep_start[oldest_first] == oldest_first[:, None]
    goals = buffer.observations["desired_goal"][oldest_first][is_first_step]
    return CurriculumSnapshot(model.num_timesteps, start, spread, goals[-check_count("n_goals", n_goals) :])


def plot_curriculum(snapshots: Sequence[CurriculumSnapshot]) -> Figure:
    """
    Draw one panel for each snapshot: the disagreement as colour, the latest goals as dots and the start as a star.

    :param snapshots: What ``curriculum_snapshot`` returned during a run
    :return: A figure that pyplot does not know of; write it with ``savefig``
    """
    if not snapshots or not all(isinstance(snapshot, CurriculumSnapshot) for snapshot in snapshots):
        raise ValueError("snapshots must be a list of one or more results of curriculum_snapshot(model).")
    figure = Figure(figsize=(2.6 * len(snapshots), 2.4), dpi=110, layout="constrained")
    for ax, snapshot in zip(figure.subplots(1, len(snapshots), squeeze=False)[0], snapshots, strict=True):
        bar = ax.inset_axes((1.03, 0, 0.04, 1))
        figure.colorbar(_draw(ax, snapshot), cax=bar)
        bar.tick_params(labelsize=8)
    bar.set_ylabel("standard deviation of Q", size=9)
    return figure


def _draw(ax: Axes, snapshot: CurriculumSnapshot) -> AxesImage:
    # As in the env's frames, the first coordinate points down.
    image = ax.imshow(snapshot.spread, cmap=colormaps["YlOrRd"].with_extremes(bad="0.25"), vmin=0, extent=(-1, 1, 1, -1))
    ax.scatter(snapshot.goals[:, 1], snapshot.goals[:, 0], s=9, color="#0072B2", edgecolors="white", linewidths=0.4)
    ax.scatter(snapshot.start[1], snapshot.start[0], s=110, marker="*", color="black", edgecolors="white", linewidths=0.6)
    ax.set(xticks=[], yticks=[])
    ax.set_title(f"{snapshot.step:,} steps", size=10)
    return image
