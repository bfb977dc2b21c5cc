"""The trajectories of all of a DIAYN model's skills."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_maxent.algorithms.diayn import DIAYN

POSITION_KEYS = ("x_position", "y_position")


def skill_paths(
    model: DIAYN, env: GymEnv | str, n_episodes: int, entries: tuple[int, int] | None, deterministic: bool, seed: int
) -> list[tuple[int, np.ndarray]]:
    """Each episode's skill and path (T, 2)."""
    paths: list[tuple[int, np.ndarray]] = []
    unfinished: dict[int, list[Any]] = {}

    def follow(step: dict[str, Any], _globals: dict[str, Any]) -> None:
        index = step["i"]
        unfinished.setdefault(index, []).append(_position(step, entries))
        if step["done"]:
            paths.append((int(step["states"][0][index]), np.array(unfinished.pop(index))))

    with model.owners.controller.seeded(seed), model.owners.controller.drawing_aside():
        model.rank_skills(env, n_episodes, deterministic, seed, callback=follow)
    return paths


def _position(step: dict[str, Any], entries: tuple[int, int] | None) -> Any:
    """Where the agent is, from the local variables of ``evaluate_policy``."""
    if entries is None and all(key in step["info"] for key in POSITION_KEYS):
        return [step["info"][key] for key in POSITION_KEYS]
    normalizer = unwrap_vec_normalize(step["env"])
    obs = step["observations"] if normalizer is None else normalizer.unnormalize_obs(step["observations"])
    try:
        return np.asarray(obs[step["i"]])[list(entries or (0, 1))].reshape(2)
    except (KeyError, IndexError, ValueError):
        raise ValueError(
            f"There is no position to draw: info lacks {' and '.join(POSITION_KEYS)}, and the observation is no vector with "
            f"the entries {entries or (0, 1)}. Pass two indices as entries, or add those keys with a wrapper."
        ) from None


def plot_skills(
    model: DIAYN,
    env: GymEnv | str,
    n_episodes: int = 3,
    entries: tuple[int, int] | None = None,
    deterministic: bool = False,
    seed: int = 0,
) -> Figure:
    """
    Draw episodes of every skill in its own colour, with the skill's number where one of them ends.

    :param model: A trained ``DIAYN``
    :param env: The environment, or its Gymnasium id
    :param n_episodes: Episodes for each skill
    :param entries: The two entries of the observation to draw. By default the position in ``info``, or else the first two.
    :param deterministic: Whether to take deterministic actions
    :param seed: Seed of the starts and of the actions
    :return: A figure that pyplot does not know of; write it with ``savefig``
    """
    if not isinstance(model, DIAYN):
        raise ValueError(f"Only a DIAYN model has skills to plot, and this is a {type(model).__name__}.")
    figure = Figure(figsize=(4.5, 4.5), dpi=130, layout="constrained")
    ax, colors = figure.subplots(), colormaps["tab10" if model.n_skills <= 10 else "turbo"].resampled(max(model.n_skills, 10))
    paths = skill_paths(model, env, n_episodes, entries, deterministic, seed)
    for skill, path in paths:
        ax.plot(*path.T, color=colors(skill), linewidth=1, alpha=0.7)
    for skill, path in dict(paths).items():
        marker = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": colors(skill)}
        ax.annotate(str(skill), tuple(path[-1]), ha="center", va="center_baseline", size=9, bbox=marker)
    ax.set(title=f"{model.n_skills} skills, {n_episodes} episodes each", xlabel="$x$", ylabel="$y$")
    ax.set_aspect("equal", adjustable="datalim")
    return figure
