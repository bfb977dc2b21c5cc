"""The MultiGoal picture of Haarnoja et al. (2017), figure 1, and the measure that goes with it."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.checks import check_count
from sb3_maxent.envs.multigoal import ARENA_LIMIT, GOAL_RADIUS, GOALS, MultiGoalEnv
from sb3_maxent.plots.q_panels import add_color_bar, plot_q_function

ENV_ID = "MaxEnt/MultiGoal-v0"
STATES = ((-2.5, 0.0), (0.0, 0.0), (2.5, 2.5))
GOAL_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7")  # told apart with any colour vision


class Rollout(NamedTuple):
    path: list[np.ndarray]
    goal: int | None


def has_multigoal_spaces(model: MaxEntAlgorithm) -> bool:
    model_spaces = model.observation_space, model.action_space
    return all(isinstance(space, gym.spaces.Box) and space.shape == (2,) for space in model_spaces)


def run_rollouts(model: MaxEntAlgorithm, n_rollouts: int, seed: int) -> list[Rollout]:
    """Play episodes with the stochastic policy, side by side in environments of their own."""
    if not has_multigoal_spaces(model):
        raise ValueError(
            f"The model has observations {model.observation_space} and actions {model.action_space}, but MultiGoal has "
            f"two numbers for each. Use a model trained on {ENV_ID}, without wrappers that change them."
        )
    n_rollouts, seed = check_count("n_rollouts", n_rollouts), check_count("seed", seed, low=0)
    envs = [MultiGoalEnv() for _ in range(n_rollouts)]
    paths = [[env.reset(seed=seed * n_rollouts + index)[0]] for index, env in enumerate(envs)]
    goals: list[int | None] = [None] * n_rollouts
    memory: dict[str, Any] = {}
    with model.owners.controller.seeded(seed):
        for _ in range(gym.spec(ENV_ID).max_episode_steps or 0):
            positions = np.stack([env.position for env in envs])
            actions = model.sample_actions(positions, 1, **memory)[:, 0]
            if model.policy.is_recurrent:
                memory["state"] = model.remember(positions, actions, **memory)
            for index in [index for index, goal in enumerate(goals) if goal is None]:
                position, *_, info = envs[index].step(actions[index])
                paths[index].append(position)
                goals[index] = info.get("goal")
    return [Rollout(path, goal) for path, goal in zip(paths, goals, strict=True)]


def shares_of(rollouts: list[Rollout]) -> np.ndarray:
    return np.array([np.mean([rollout.goal == goal for rollout in rollouts]) for goal in range(len(GOALS))])


def goal_shares(model: MaxEntAlgorithm, n_rollouts: int = 200, seed: int = 0) -> np.ndarray:
    """
    Measure how a stochastic policy spreads over MultiGoal's goals.

    :param model: A model trained on MultiGoal
    :param n_rollouts: How many episodes to play
    :param seed: Seed of the starts and of the actions
    :return: The share of the episodes that reach the right, left, top and bottom goal. The sum is the success rate.
    """
    return shares_of(run_rollouts(model, n_rollouts, seed))


def plot_rollouts(ax: Axes, model: MaxEntAlgorithm, n_rollouts: int = 200, seed: int = 0) -> None:
    """
    Draw stochastic rollouts over the contours of the reward, and write on each goal the share that reaches it.

    :param ax: The axes to draw on
    :param model: A model trained on MultiGoal
    :param n_rollouts: How many episodes to play
    :param seed: Seed of the starts and of the actions
    """
    rollouts = run_rollouts(model, n_rollouts, seed)
    x, y = np.meshgrid(*[np.linspace(-ARENA_LIMIT, ARENA_LIMIT, 141)] * 2)
    # The contours have the same shape whatever the cost weights are.
    reward = MultiGoalEnv(goal_reward=0).position_reward(np.stack([x, y], axis=-1))
    ax.contour(x, y, reward, levels=-(np.arange(7, 1, -0.5) ** 2), colors="0.82", linewidths=0.6, linestyles="solid")
    for path, goal in rollouts:
        ax.plot(*np.transpose(path), color="0.35" if goal is None else GOAL_COLORS[goal], linewidth=0.7, alpha=0.45)
    for center, color, share in zip(GOALS, GOAL_COLORS, shares_of(rollouts), strict=True):
        ax.add_patch(Circle(tuple(center), GOAL_RADIUS, color=color, zorder=3))
        ax.annotate(f"{share:.0%}", tuple(center), ha="center", va="center_baseline", color="white", size=8, weight="bold")
    ax.set(aspect="equal", xlabel="$x$", ylabel="$y$", xticks=[-5, 0, 5], yticks=[-5, 0, 5])


def plot_multigoal(
    model: MaxEntAlgorithm, states: Sequence[Sequence[float]] = STATES, n_rollouts: int = 200, seed: int = 0
) -> Figure:
    """
    Draw the rollouts of a model trained on MultiGoal, next to its Q-function and sampled actions at some states.

    :param model: A model trained on MultiGoal, without memory
    :param states: The positions at which to show the Q-function, one panel each
    :param n_rollouts: How many episodes to play
    :param seed: Seed of the rollouts and of the samples
    :return: A figure that pyplot does not know of; write it with ``savefig``
    """
    figure = Figure(figsize=(3.2 + 3.7 * len(states), 3.3), dpi=150, layout="constrained")
    arena, *panels = figure.subplots(1, 1 + len(states), squeeze=False)[0]
    plot_rollouts(arena, model, n_rollouts, seed)
    arena.set_title(f"{n_rollouts} rollouts over the reward", size=11)
    for letter, (x, y), ax in zip(ascii_uppercase, states, panels, strict=False):
        add_color_bar(ax, plot_q_function(ax, model, (x, y), seed=seed))
        ax.set_title(f"{letter}: Q and samples at ({x:g}, {y:g})".replace("-", "\N{MINUS SIGN}"), size=11)
        marker = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "linewidth": 0.6}
        arena.annotate(letter, (x, y), ha="center", va="center_baseline", size=8, bbox=marker, zorder=4)
    return figure
