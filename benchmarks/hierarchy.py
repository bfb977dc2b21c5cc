"""
Pretrain a lower level in the open, stack a level on it for each goal of the cross maze, and train flat SAC beside it.

    python benchmarks/hierarchy.py --body Point --seeds 0 1 2
    python benchmarks/hierarchy.py --body Ant --goals top

Finished runs in --folder are reused. The figures go to benchmarks/results/, and the picture to docs/images/.
"""

import argparse
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from rl_zoo3.train import train
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_maxent.envs.cross_maze import GOAL_RADIUS, GOALS, WALLS
from sb3_maxent.saving.finding import open_model

ROOT = Path(__file__).parents[1]
LOWER_LEVELS = {"Point": "sac_lsp", "Ant": "diayn"}
N_EPISODES = {"Point": 50, "Ant": 20}
COLORS = {"bottom": "#CC79A7", "top": "#009E73", "right": "#0072B2"}


def trained(algo, env_id, seed, folder, *flags):
    """The zip of a Zoo run in this process, or of the one that the folder already has."""
    pattern = f"{algo}/*/{env_id.replace('/', '-')}.zip"
    if not list(folder.glob(pattern)):
        common = ["--algo", algo, "--env", env_id, "--seed", seed, "-f", folder, "--num-threads", 1, "--eval-freq", -1]
        with patch.object(sys, "argv", ["train", *map(str, [*common, "--device", "cpu", "--log-interval", 40, *flags])]):
            train()
    return next(folder.glob(pattern))


def flat_settings(upper):
    """The upper level's settings for a flat SAC: the same updates, horizon of the discount and length of its returns."""
    hold = upper.latent_hold
    same = ("learning_starts", "batch_size", "gradient_steps", "tau", "reward_scale", "ent_coef", "n_envs", "policy_kwargs")
    settings = {name: getattr(upper, name) for name in same} | {"learning_rate": f"lin_{upper.lr_schedule(1)}"}
    settings |= {"gamma": upper.gamma ** (1 / hold), "n_steps": upper.n_steps * hold, "train_freq": hold}
    return ["--hyperparams", *(f"{name}:{value!r}" for name, value in settings.items())]


def play(model, env_id, goal, n_episodes, deterministic):
    """Each episode's ``info`` at every step."""
    episodes = [[] for _ in range(n_episodes)]
    env = make_vec_env(env_id, n_episodes, seed=1000, env_kwargs={"goal": goal})
    evaluate_policy(model, env, n_episodes, deterministic, callback=lambda step, _: episodes[step["i"]].append(step["info"]))
    return episodes


def score(episodes):
    last = [episode[-1] for episode in episodes]
    return {
        "success": np.mean([info["is_success"] for info in last]),
        "distance": np.mean([info["distance_to_goal"] for info in last]).round(2),
        "closest": np.mean([min(info["distance_to_goal"] for info in episode) for episode in episodes]).round(2),
    }


def draw(ax, episodes, goal):
    for x, y, half_width, half_depth in WALLS:
        ax.add_patch(Rectangle((x - half_width, y - half_depth), 2 * half_width, 2 * half_depth, color="0.35"))
    ax.add_patch(Circle(GOALS[goal], GOAL_RADIUS, color=COLORS[goal], alpha=0.2, zorder=0))
    for episode in episodes[:10]:
        ax.plot(*zip(*((info["x_position"], info["y_position"]) for info in episode), strict=True), color=COLORS[goal], lw=0.7)
    ax.set(aspect="equal", xlim=(-2.5, 14), ylim=(-8, 8), xticks=[], yticks=[])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--body", choices=N_EPISODES, default="Point")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--goals", choices=GOALS, nargs="+", default=list(GOALS))
    parser.add_argument("--folder", type=Path, default=Path("logs/hierarchy"))
    args = parser.parse_args()
    maze, rows = f"MaxEnt/CrossMaze{args.body}-v0", []
    figure = Figure(figsize=(7, 3.6), dpi=130, layout="constrained")
    axes = dict(zip(("hierarchy", "flat"), figure.subplots(1, 2), strict=True))
    for seed in args.seeds:
        folder = args.folder / args.body / str(seed)
        lower = trained(LOWER_LEVELS[args.body], f"MaxEnt/MultiDirection{args.body}-v0", seed, folder)
        for goal in args.goals:
            task = (maze, seed, folder / goal, "--env-kwargs", f"goal:{goal!r}")
            upper = open_model(trained("sac_hierarchy", *task, "--hyperparams", f"lower_level:{str(lower)!r}"))
            # The flat learner also gets the steps of the pretraining.
            steps = open_model(lower).num_timesteps + upper.num_timesteps
            flat = open_model(trained("sac_maxent", *task, "-n", steps, *flat_settings(upper)))
            for name, model in (("hierarchy", upper), ("flat", flat)):
                for deterministic in (True, False):
                    episodes = play(model, maze, goal, N_EPISODES[args.body], deterministic)
                    rows.append(dict(learner=name, goal=goal, seed=seed, deterministic=deterministic, **score(episodes)))
                if seed == args.seeds[0]:
                    draw(axes[name], episodes, goal)
                    axes[name].set_title({"hierarchy": "Hierarchy", "flat": "Flat SAC"}[name])
    table = pd.DataFrame(rows).sort_values(["deterministic", "learner", "goal", "seed"])
    table.to_csv(ROOT / f"benchmarks/results/cross_maze_{args.body.lower()}.csv", index=False)
    figure.savefig(ROOT / f"docs/images/cross_maze_{args.body.lower()}.png")
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
