"""
Which policies keep every mode, with the right weights and the right value? Train, and record each run as it ends:

    python benchmarks/modes.py --contestants sql sb3_sac --tasks fork routes

Runs that benchmarks/results/modes.csv already has are skipped. Without --contestants, print the table and draw
docs/images/routes.png. All arguments are the defaults, but for the temperature, the warm-up and the networks' size.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
import stable_baselines3
import torch as th
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from mode_tasks import Bandit, Fork, LatePeak, TwoRoutes, unequal_peaks

from sb3_maxent import SAC, SQL

RESULTS = Path(__file__).parent / "results"
RUNS, PATHS = RESULTS / "modes.csv", RESULTS / "routes.json"
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "routes.png"
PAPER = {
    "recipe": False,
    "batch_size": 128,
    "tau": 1.0,
    "target_update_interval": 1000,
    "value_estimator": "uniform",
    "kernel": "rbf",
}
# Name -> class, policy, arguments and policy_kwargs
CONTESTANTS: dict[str, tuple[Any, str, dict[str, Any], dict[str, Any]]] = {
    "sql": (SQL, "MlpPolicy", {"recipe": False}, {}),
    "sql_paper": (SQL, "MlpPolicy", PAPER | {"sampler_batch_size": None}, {"n_critics": 1, "noise_skip": False}),
    "sac_gmm": (SAC, "GMMPolicy", {}, {}),
    "sac_lsp": (SAC, "LatentSpacePolicy", {}, {}),
    "sb3_sac": (stable_baselines3.SAC, "MlpPolicy", {}, {}),
}
# Three layers missed the narrow peaks in six dimensions.
N_CRITIC_LAYERS = 5
N_ACTIONS, N_ROLLOUTS, N_DRAWN = 10_000, 1000, 40
# A peak with less than this part of its due share counts as lost.
LOST = 0.25

Train = Callable[..., Any]


def train(
    contestant: str, seed: int, env: gym.Env, updates: int, warm_up: int = 10_000, ent_coef: float = 1.0, width: int = 64
) -> Any:
    algorithm, policy, kwargs, policy_kwargs = CONTESTANTS[contestant]
    networks = {"net_arch": {"pi": [64, 64], "qf": [width] * N_CRITIC_LAYERS}, **policy_kwargs}
    settings = {"ent_coef": ent_coef, "learning_starts": warm_up, "policy_kwargs": networks}
    return algorithm(policy, env, seed=seed, device="cpu", **settings, **kwargs).learn(warm_up + updates)


def actions_in(model: Any, obs: np.ndarray) -> np.ndarray:
    return model.predict(np.tile(obs, (N_ACTIONS, 1)))[0]


def play(model: Any, envs: list[gym.Env], deterministic: bool = False) -> tuple[list[list[Any]], list[dict | None]]:
    """One episode in each env: the observations, and the last info if the episode reached its goal."""
    paths = [[env.reset(seed=index)[0]] for index, env in enumerate(envs)]
    endings: list[dict | None] = [None] * len(envs)
    running = list(range(len(envs)))
    while running:
        actions, _ = model.predict(np.stack([paths[index][-1] for index in running]), deterministic=deterministic)
        for index, action in zip(running.copy(), actions, strict=True):
            obs, _, terminated, truncated, info = envs[index].step(action)
            paths[index].append(obs)
            if terminated or truncated:
                endings[index] = info if terminated else None
                running.remove(index)
    return paths, endings


# Each task trains a model, and returns the figures to record.


def bandit(train: Train, dim: int, count: int, updates: int, width: int) -> np.ndarray:
    """The share of the actions on each peak."""
    env = Bandit(unequal_peaks(dim, count))
    return env.peaks.shares(actions_in(train(env, updates, width=width), env.OBS))


def fork(train: Train) -> np.ndarray:
    """Q on the two sides, both of which should be 0, and then the shares of the four peaks."""
    # After 10,000 updates the critics still underfit the four peaks, and their lowest value there varies by 0.2.
    model = train(Fork(), 20_000)
    with th.no_grad():
        q_values = model.critic(th.as_tensor(np.tile(Fork.START, (2, 1))), th.tensor([[-0.6, 0.0], [0.6, 0.0]]))
    return np.append(th.cat(q_values, dim=1).amin(1), Fork.FOUR_PEAKS.shares(actions_in(model, Fork.FOUR)))


def late_peak(train: Train) -> np.ndarray:
    """The shares of the old peak and of the new one. A long warm-up would fill replay with proof that there is none."""
    return LatePeak.BOTH.shares(actions_in(train(LatePeak(delay=6250), 12_000, warm_up=500), LatePeak.OBS))


def multigoal(train: Train) -> np.ndarray:
    """The share of the rollouts at each goal."""
    make = partial(gym.make, "MaxEnt/MultiGoal-v0")
    _, endings = play(train(make(), 10_000, ent_coef=10.0), [make() for _ in range(N_ROLLOUTS)])
    return np.bincount([info["goal"] for info in endings if info], minlength=4) / N_ROLLOUTS


def usual_side(paths: list[list[Any]]) -> int:
    """-1 if most paths go left of the island, 1 if most go right, and 0 if none leaves the start."""
    return int(np.sign(sum(next((np.sign(x) for x, _ in path if x), 0) for path in paths)))


def routes(train: Train) -> np.ndarray:
    """The success rate with both routes open, and with that of the deterministic policy closed."""
    model = train(TwoRoutes(), 8000)
    (greedy, _), (free, before) = play(model, [TwoRoutes()], True), play(model, [TwoRoutes() for _ in range(N_ROLLOUTS)])
    # A deterministic policy can stay aground at the start. Then the route that most random rollouts take is closed.
    closed = usual_side(greedy) or usual_side(free)
    paths, after = play(model, [TwoRoutes(closed) for _ in range(N_ROLLOUTS)])
    if model.seed == 0:
        drawn = json.loads(PATHS.read_text()) if PATHS.exists() else {}
        rounded = [np.array(path, float).round(2).tolist() for path in paths[:N_DRAWN]]
        PATHS.write_text(json.dumps(drawn | {train.args[0]: {"closed": closed, "paths": rounded}}) + "\n")
    return np.array([np.mean([info is not None for info in endings]) for endings in (before, after)])


def describe_shares(shares: np.ndarray, due: np.ndarray) -> str:
    n_losing = (shares < LOST * due).any(1).sum()
    return f"{np.abs(shares - due).max():.2f}" + (f" ({n_losing} lost)" if n_losing else "")


def span(values: np.ndarray) -> str:
    return f"{values.min():.2f} to {values.max():.2f}"


# Axes, peaks, updates and the critics' width. With 64 units, they can smooth over some of eight peaks on one axis.
BANDITS = [(1, 2, 6000, 64), (1, 8, 12_000, 128), (2, 4, 8000, 64), (2, 8, 12_000, 64), (6, 2, 8000, 64), (6, 8, 14_000, 64)]
# Name -> the task, and what the table says of its figures on all seeds (seeds, figures)
TASKS: dict[str, tuple[Callable[[Train], np.ndarray], Callable[[np.ndarray], str]]] = {
    **{
        f"bandit-{dim}d-{count}": (
            partial(bandit, dim=dim, count=count, updates=updates, width=width),
            partial(describe_shares, due=unequal_peaks(dim, count).weights),
        )
        for dim, count, updates, width in BANDITS
    },
    "fork": (fork, lambda figures: "; ".join(f"{side[np.abs(side).argmax()]:.2f}" for side in figures[:, :2].T)),
    "late-peak": (late_peak, lambda figures: span(figures[:, 1])),
    "multigoal": (multigoal, span),
    "routes": (routes, lambda figures: f"{span(figures[:, 0])}; {span(figures[:, 1])}"),
}


def read_runs() -> pd.DataFrame:
    return pd.read_csv(RUNS).set_index(["task", "contestant", "seed"]).sort_index()["figures"]


def print_table() -> None:
    runs = read_runs()
    print(f"| Task | {' | '.join(CONTESTANTS)} |\n|{'---|' * (1 + len(CONTESTANTS))}")
    for task, (_, describe) in TASKS.items():
        figures = [[row.split() for row in runs.get((task, contestant), [])] for contestant in CONTESTANTS]
        cells = [f"{describe(np.array(rows, float))} [seeds: {len(rows)}]" if rows else "" for rows in figures]
        print(f"| {task} | {' | '.join(cells)} |")


def draw_routes() -> None:
    """Rollouts of seed 0, after its favourite route was closed."""
    drawn, titles = json.loads(PATHS.read_text()), {"sql": "SQL", "sb3_sac": "SB3's SAC"}
    figure = Figure(figsize=(8, 4.5), dpi=100, layout="constrained")
    for ax, (name, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        *land, dam = TwoRoutes(drawn[name]["closed"]).land
        for (left, bottom, right, top), style in [
            *((part, {"fc": "0.4"}) for part in land),
            (dam, {"hatch": "//", "fc": "0.8"}),
        ]:
            ax.add_patch(Rectangle((left, bottom), right - left, top - bottom, **style))
        ax.axhspan(TwoRoutes.FINISH, 1, color="#009E73", alpha=0.4, zorder=0)
        for path in map(np.array, drawn[name]["paths"]):
            ax.plot(*path.T, color="#0072B2" if len(path) <= TwoRoutes.HORIZON else "#D55E00", alpha=0.4, linewidth=1)
        ax.plot(*TwoRoutes.START, "ko")
        success = float(read_runs()["routes", name, 0].split()[1])
        ax.set(xlim=(-0.8, 0.8), ylim=(-1, 1), aspect=1, xticks=[], yticks=[], title=f"{title}: {success:.0%} reach the goal")
    figure.savefig(PICTURE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=[])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    args = parser.parse_args()
    th.set_num_threads(1)
    for run in ((task, name, seed) for name in args.contestants for task in args.tasks for seed in args.seeds):
        if run not in read_runs():
            figures = TASKS[run[0]][0](partial(train, *run[1:]))
            with RUNS.open("a") as file:
                print(*run, " ".join(f"{figure:.3f}" for figure in figures), sep=",", file=file)
    if not args.contestants:
        print_table()
        draw_routes()


if __name__ == "__main__":
    main()
