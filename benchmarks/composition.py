"""
Train the pusher on two lines and on their crossing, compose the first two offline, and measure where each leaves the puck.

    python benchmarks/composition.py --folder pusher_runs

Runs in the folder are used again. It writes benchmarks/results/composition.csv and docs/images/composition.png.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from curves import SETTINGS
from learning import RESULTS, sweep
from matplotlib.figure import Figure
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent import SAC, SQL, compose
from sb3_maxent.saving.finding import open_model

ALGO = "sac_maxent"
ENV_ID = "MaxEnt/Pusher-v0"
ZIP_NAME = "MaxEnt-Pusher-v0.zip"
GOAL = (-1, -1)
TASKS = {"x": (GOAL[0], "any"), "y": ("any", GOAL[1]), "direct": GOAL}
STEPS = 120_000
GRADIENT_STEPS = 2000
N_EPISODES = 100
EVALUATION_SEED = 10_000
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "composition.png"
TITLES = {"x": "Trained on (-1, any)", "y": "Trained on (any, -1)", "composed": "Composed", "direct": "Trained on (-1, -1)"}


def trained_run(folder: Path, task: str, seed: int, start_turn: float) -> Path:
    folder = folder.resolve() / f"{ALGO}_{task}_{seed}_{start_turn}"
    if not any(folder.glob(f"*/*/{ZIP_NAME}")):
        flags = ["-conf", str(SETTINGS / f"{ALGO}.yml"), "--save-freq", str(STEPS), "--eval-freq", "-1"]
        flags += ["--env-kwargs", f"goal:{TASKS[task]}", f"start_turn:{start_turn}", "max_episode_steps:100"]
        sweep(ALGO, ENV_ID, STEPS, seed, flags, folder)
    return next(folder.glob(f"*/*/{ZIP_NAME}")).parent


def puck_paths(model: SAC | SQL) -> np.ndarray:
    """The puck's positions in whole episodes of the deterministic policy, (steps, episodes, 2)."""
    env = make_vec_env(ENV_ID, 20, seed=EVALUATION_SEED)
    horizon = gym.spec(ENV_ID).max_episode_steps
    obs, positions = env.reset(), []
    for _ in range(horizon * N_EPISODES // env.num_envs):
        obs, _, _, infos = env.step(model.predict(obs, deterministic=True)[0])
        positions.append([info["puck"] for info in infos])
    return np.concatenate(np.split(np.array(positions), N_EPISODES // env.num_envs), axis=1)


def summary(paths: np.ndarray) -> dict[str, float]:
    offsets = paths[-1] - GOAL
    distances = np.linalg.norm(offsets, axis=1)
    closest = np.abs(paths - GOAL).min(axis=0).mean(axis=0)
    return {
        "closest_to_x_line": closest[0],
        "closest_to_y_line": closest[1],
        "to_x_line": np.abs(offsets[:, 0]).mean(),
        "to_y_line": np.abs(offsets[:, 1]).mean(),
        "to_goal": distances.mean(),
        "to_goal_standard_error": distances.std(ddof=1) / np.sqrt(len(distances)),
        "to_goal_median": np.median(distances),
    }


def draw(paths: dict[str, np.ndarray]) -> None:
    figure = Figure(figsize=(12, 2.9), dpi=110, layout="constrained")
    for ax, (name, title) in zip(figure.subplots(1, len(TITLES), sharey=True), TITLES.items(), strict=True):
        ax.axvline(GOAL[0], color="#009e73", linewidth=1)
        ax.axhline(GOAL[1], color="#009e73", linewidth=1)
        ax.plot(*paths[name][:, :40].transpose(2, 0, 1), color="#0072b2", linewidth=0.5, alpha=0.4)
        ax.plot(*paths[name][-1].T, ".", color="#d55e00", markersize=4)
        ax.set(title=title, xlim=(-1.5, 1.2), ylim=(-1.5, 0.4), aspect="equal", xlabel="x")
    figure.axes[0].set_ylabel("y")
    figure.savefig(PICTURE)


def policies(folder: Path, seed: int, start_turn: float) -> dict[str, SAC | SQL]:
    runs = {task: trained_run(folder, task, seed, start_turn) for task in TASKS}
    models = {task: open_model(run) for task, run in runs.items()}
    parents, settings = [runs["x"], runs["y"]], {"gradient_steps": GRADIENT_STEPS, "seed": seed}
    models["composed"] = compose(parents, **settings)
    models["composed_from_zips"] = compose([runs["x"] / ZIP_NAME, runs["y"] / ZIP_NAME], **settings)
    models["composed_with_correction"] = compose(parents, divergence_correction=True, **settings)
    return models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, required=True, help="where the Zoo's runs are kept")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--start-turn", type=float, default=1.5, help="of the training episodes; evaluation has none")
    args = parser.parse_args()
    rows = []
    for seed in args.seeds:
        paths = {name: puck_paths(model) for name, model in policies(args.folder, seed, args.start_turn).items()}
        rows += [{"algo": ALGO, "seed": seed, "policy": name, **summary(paths[name])} for name in paths]
        if seed == args.seeds[0]:
            draw(paths)
    table = pd.DataFrame(rows).round(3)
    table.to_csv(RESULTS / "composition.csv", index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
