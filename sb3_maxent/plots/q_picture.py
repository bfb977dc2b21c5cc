"""The Q-function and the policy's samples at some states, for any model: a column a state, and a row an action axis."""

from collections.abc import Sequence
from copy import deepcopy
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.type_aliases import GymEnv

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.diayn import using_skill
from sb3_maxent.checks import check_count, check_flag, check_seed
from sb3_maxent.masks import MASK_KEY, has_mask_key
from sb3_maxent.observations import map_parts
from sb3_maxent.plots.episode import play_episode
from sb3_maxent.plots.model_env import make_current, opened_env
from sb3_maxent.plots.q_panels import (
    BARS,
    FORBIDDEN,
    HELD,
    Q_COLOR,
    SAMPLE_COLOR,
    ActionAxis,
    QSlices,
    State,
    action_axes,
    check_has_no_memory,
    choose_axes,
    draw_line,
    draw_plane,
)

COLUMN_WIDTH, LEAST_WIDTH, LINE_HEIGHT, PLANE_HEIGHT, REWARD_HEIGHT = 3.8, 6, 1.6, 2.7, 1.1  # in inches
MOST_STATES = 12
MOST_TITLE_NUMBERS = 4


def plot_q_along_episode(
    model: MaxEntAlgorithm,
    env: GymEnv | str,
    steps: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    deterministic: bool = True,
    seed: int = 0,
    n_timesteps: int = 1000,
    skill: int | None = None,
) -> Figure:
    """
    Play an episode, and draw its rewards over the Q-function and the policy's samples at some of its states.

    :param model: The model, which normalizes observations as it did in training
    :param env: An id, an environment, or a ``DummyVecEnv`` of one environment
    :param steps: The states to draw, by the number of steps before each. By default the first, the middle and the last.
    :param axes: The entries of the flat action to draw Q along, by default the first 8. Two continuous ones share a panel.
    :param deterministic: Whether the episode is played with the deterministic actions, or with samples
    :param seed: Seed of the environment and of the samples
    :param n_timesteps: Steps after which the episode is cut short
    :param skill: The skill that a ``DIAYN`` model shows; by default ``model.skill``, or else 0
    :return: A figure that pyplot does not know of; write it with ``savefig``
    """
    chosen, deterministic = choose_axes(model.action_space, axes), check_flag("deterministic", deterministic)
    seed, n_timesteps = check_seed(seed), check_count("n_timesteps", n_timesteps)
    states: list[State] = []

    def visit(batch: Any, memory: Any) -> None:
        obs = deepcopy(map_parts(itemgetter(0), batch))
        states.append(State(f"Step {len(states)}", obs, memory, _masks(model, obs, venv)))

    with using_skill(model, skill):
        with opened_env(env, model, is_filmed=False) as venv:
            make_current(venv)
            rewards, is_complete = play_episode(model, venv, deterministic, seed, n_timesteps, visit)
        make_current(model.env)
        steps = _checked_steps(steps, len(states))
        figure = _draw_states(model, [states[step] for step in steps], chosen, seed, REWARD_HEIGHT)
    _draw_rewards(figure.axes[0], rewards, is_complete, steps)
    return figure


def plot_q_at_states(
    model: MaxEntAlgorithm, states: Sequence[Any], axes: Sequence[int] | None = None, seed: int = 0, skill: int | None = None
) -> Figure:
    """
    Draw the Q-function and the policy's samples at given observations. This needs no environment.

    :param model: A model without memory. If it obeys action masks, they must be part of the observations.
    :param states: Raw observations, one column each
    :param axes: The entries of the flat action to draw Q along, by default the first 8. Two continuous ones share a panel.
    :param seed: Seed of the samples
    :param skill: The skill that a ``DIAYN`` model shows; by default ``model.skill``, or else 0
    :return: A figure that pyplot does not know of; write it with ``savefig``
    """
    check_has_no_memory(model)
    if model.action_masking and not has_mask_key(model.observation_space):
        raise ValueError("The model obeys action masks, which an observation alone does not tell. Draw Q along an episode.")
    arrays = [map_parts(np.asarray, obs) for obs in states]
    titled = [State(_title(obs, number), obs, masks=_masks(model, obs, None)) for number, obs in enumerate(arrays, 1)]
    with using_skill(model, skill):
        return _draw_states(model, titled, choose_axes(model.action_space, axes), check_seed(seed))


def _checked_steps(steps: Sequence[int] | None, length: int) -> list[int]:
    if steps is None:
        return sorted({0, length // 2, length - 1})
    return [check_count(f"In this episode of {length:,} steps, a step", step, 0, length - 1) for step in steps]


def _masks(model: MaxEntAlgorithm, obs: Any, env: Any) -> np.ndarray | None:
    if not model.action_masking:
        return None
    return np.array(obs[MASK_KEY] if has_mask_key(model.observation_space) else get_action_masks(env), bool).ravel()


def _title(obs: Any, number: int) -> str:
    if isinstance(obs, dict) or obs.size > MOST_TITLE_NUMBERS:
        return f"State {number}"
    return f"State ({', '.join(f'{value:g}' for value in obs.flat)})".replace("-", "\N{MINUS SIGN}")


def _rows(axes: list[ActionAxis]) -> list[list[ActionAxis]]:
    """Each axis has its own row, but exactly two continuous ones share the last."""
    continuous = [axis for axis in axes if not axis.is_discrete]
    if len(continuous) == 2:
        return [*([axis] for axis in axes if axis.is_discrete), continuous]
    return [[axis] for axis in axes]


def _draw_states(model: MaxEntAlgorithm, states: list[State], axes: list[ActionAxis], seed: int, top: float = 0) -> Figure:
    """:param top: The height of an empty panel above the others, which is then the figure's first"""
    check_count("The number of states to draw", len(states), high=MOST_STATES)
    rows = _rows(axes)
    heights = [top] * bool(top) + [PLANE_HEIGHT if len(row) == 2 or len(rows) == 1 else LINE_HEIGHT for row in rows]
    size = max(COLUMN_WIDTH * len(states), LEAST_WIDTH), sum(heights) + 0.9 + 0.5 * bool(top)
    figure = Figure(size, dpi=150, layout="constrained")
    grid = figure.add_gridspec(len(heights), len(states), height_ratios=heights)
    if top:
        figure.add_subplot(grid[0, :])
    for column, state in enumerate(states):
        with model.owners.controller.seeded(seed):
            slices = QSlices(model, state)
        panels = [figure.add_subplot(grid[index, column]) for index in range(bool(top), len(heights))]
        panels[0].set_title(state.title, size=11)
        for ax, row in zip(panels, rows, strict=True):
            if len(row) == 2:
                draw_plane(ax, slices, row)
            else:
                draw_line(ax, slices, row[0])
    _add_legend(figure, model.action_space, rows, any(state.masks is not None and not state.masks.all() for state in states))
    return figure


def _add_legend(figure: Figure, space: spaces.Space, rows: list[list[ActionAxis]], has_forbidden: bool) -> None:
    legend: dict[str, Any] = {}
    if kinds := {row[0].is_discrete for row in rows if len(row) == 1}:
        line = Line2D([], [], color=Q_COLOR, marker="o" if True in kinds else "", linestyle="-" if False in kinds else "")
        legend |= {"Q-value": line, "Share of the policy's samples": Patch(**BARS)}
    if any(len(row) == 2 for row in rows):
        legend["Sample"] = Line2D([], [], color=SAMPLE_COLOR, marker="o", markersize=4, linestyle="")
    legend["Sample with the highest Q"] = Line2D([], [], **HELD)
    if has_forbidden:
        legend["Forbidden"] = Line2D([], [], **FORBIDDEN)
    n_drawn, n_axes = sum(map(len, rows)), sum(axis.low < axis.high for axis in action_axes(space))
    notes = [f"{n_drawn} of {n_axes} action axes are drawn."] if n_drawn < n_axes else []
    if any(len(row) < n_axes for row in rows):
        notes.append("In each panel, Q is a slice through the sample with the highest Q.")
    is_narrow = figure.get_figwidth() <= LEAST_WIDTH
    figure.legend(
        legend.values(),
        legend.keys(),
        title=("\n" if is_narrow else " ").join(notes) or None,
        loc="outside lower center",
        ncols=3 if is_narrow else len(legend),
        frameon=False,
        fontsize=8,
        title_fontsize=8,
    )


def _draw_rewards(ax: Axes, rewards: list[float], is_complete: bool, steps: list[int]) -> None:
    ax.plot(rewards, color="0.3", linewidth=1.2)
    ax.plot(steps, np.take(rewards, steps), "o", color="black")
    ax.set(xlabel="Step", ylabel="Reward")
    ax.set_title(f"{'An episode' if is_complete else 'An episode, cut short,'} with a return of {sum(rewards):,.2f}", size=11)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    ax.margins(x=0.02, y=0.15)
