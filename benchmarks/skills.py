"""
Discover skills on the point mass, and measure how well the states in which they end tell them apart.

    python benchmarks/skills.py --seeds 0 1 2

Finished runs in --folder are reused. The figures go to benchmarks/results/, and the picture to docs/images/.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from hierarchy import ROOT, trained
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent import DIAYN
from sb3_maxent.plots import plot_skills

ENV_ID = "MaxEnt/MultiDirectionPoint-v0"
N_EPISODES = 50


def make_env(n_envs):
    return make_vec_env(ENV_ID, n_envs, env_kwargs={"observe_position": True})


def accuracy(model):
    """The share of new, stochastic episodes whose skill the model's classifier names from the final state."""
    hits = []

    def judge(step, _globals):
        if step["done"]:
            hits.append(model.skill_probabilities(step["info"]["terminal_observation"]).argmax() == model.skill)

    model.rank_skills(make_env(N_EPISODES), N_EPISODES, deterministic=False, seed=1000, callback=judge)
    return np.mean(hits)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--folder", type=Path, default=Path("logs/skills"))
    args = parser.parse_args()
    models = [DIAYN.load(trained("diayn", ENV_ID, seed, args.folder / str(seed))) for seed in args.seeds]
    table = pd.DataFrame({"seed": args.seeds, "accuracy": [accuracy(model) for model in models]})
    table.to_csv(ROOT / "benchmarks/results/skills.csv", index=False)
    plot_skills(models[0], make_env(5), n_episodes=5).savefig(ROOT / "docs/images/skills.png")
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
