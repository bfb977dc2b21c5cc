"""
What each ingredient of the recipe is worth, in return for a fixed CPU time.

    python benchmarks/ingredients.py --trials 0 100   # add the trials that results/ingredients.csv lacks
    python benchmarks/ingredients.py                  # print the effects

Each trial draws every ingredient at random, so all trials inform all ingredients. Single runs differ too much for
comparisons of one change at a time. It needs the extras `benchmark` and `dm-control`.
"""

import argparse
import multiprocessing
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
import shimmy  # noqa: F401 (registers dm_control's tasks)
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from torch import nn

from sb3_maxent import SAC
from sb3_maxent.compiling import acting

TRIALS = Path(__file__).parent / "results" / "ingredients.csv"
# None of untuned.py's tasks may join these.
# Task -> the CPU seconds of a trial, and the returns that score 0 and 1
TASKS = {
    "dm_control/cheetah-run-v0": (36, 0, 600),
    "dm_control/walker-walk-v0": (36, 30, 950),
    "dm_control/reacher-hard-v0": (30, 0, 950),
    "BipedalWalker-v3": (42, -120, 300),
    "Pusher-v5": (30, -60, -25),
    "InvertedDoublePendulum-v5": (12, 50, 9350),
    "Acrobot-v1": (12, -500, -80),
    "CartPole-v1": (9, 20, 500),
}
DISCRETE = ("Acrobot-v1", "CartPole-v1")
INGREDIENTS: dict[str, list[Any]] = {
    "first_weights": ["torch", "lecun"],
    "farthest": [50, 100],
    "n_steps": [1, 3, 5],
    "updates_per_transition": [0.25, 0.5, 1.0],
    "n_envs": [1, 4],
    "learning_rate": [0.001, 0.002, 0.004],
    "tau": [0.015, 0.04, 0.1],
    "policy_delay": [2, 4],
    "first_ent_coef": [0.02, 0.3],
    "entropy": ["usual", "higher"],
    "n_quantiles": [0, 8],
}
# Evaluations, as shares of a trial's time. Its score is their mean.
CHECKS = (0.5, 0.75, 1.0)
N_EPISODES = 5
FIRST_SEED = 1000


def draw(trial: int) -> dict[str, Any]:
    rng = np.random.default_rng(trial)
    drawn = {name: levels[rng.integers(len(levels))] for name, levels in INGREDIENTS.items()}
    return {"trial": trial, "task": list(TASKS)[trial % len(TASKS)], **drawn}


def make_envs(task: str, n_envs: int, seed: int) -> Any:
    return make_vec_env(lambda: gym.wrappers.FlattenObservation(gym.make(task)), n_envs, seed)


def make_model(drawn: dict[str, Any]) -> SAC:
    seed, per_step = FIRST_SEED + 10 * drawn["trial"], drawn["updates_per_transition"] * drawn["n_envs"]
    env, horizon = make_envs(drawn["task"], drawn["n_envs"], seed), gym.spec(drawn["task"]).max_episode_steps or 1000
    higher = 0.6 * np.log(env.action_space.n) if drawn["task"] in DISCRETE else -env.action_space.shape[0] / 4
    model = SAC(
        "MlpPolicy",
        env,
        recipe=True,
        seed=seed,
        compile=True,
        gamma=1 - 1 / min(horizon / 5, drawn["farthest"]),
        train_freq=max(round(1 / per_step), 1),
        gradient_steps=max(round(per_step), 1),
        ent_coef=f"auto_{drawn['first_ent_coef']}",
        target_entropy=higher if drawn["entropy"] == "higher" else "auto",
        recency=0,
        policy_kwargs={"n_quantiles": drawn["n_quantiles"] or None, "n_atoms": None, "action_gain": 1},
        **{name: drawn[name] for name in ("n_steps", "learning_rate", "tau", "policy_delay")},
    )
    if drawn["first_weights"] == "lecun":
        start_as_flax(model.policy)
    return model


def start_as_flax(policy: Any) -> None:
    """SBX's first weights: truncated LeCun-normal, and zero biases."""
    for name, layer in policy.named_modules():
        if isinstance(layer, nn.Linear) and "embedding" not in name:
            std = layer.in_features**-0.5 / 0.8796  # The truncation narrows it by this factor.
            nn.init.trunc_normal_(layer.weight, 0, std, -2 * std, 2 * std)
            nn.init.zeros_(layer.bias)
    policy.target_updater.copy()


def run(trial: int) -> dict[str, Any]:
    """Compiling and evaluating are not counted."""
    th.set_num_threads(1)
    acting.UPDATES_BEFORE_COMPILING = 1
    drawn = draw(trial)
    model, eval_env = make_model(drawn), make_envs(drawn["task"], N_EPISODES, seed=0)
    model.learn(model.learning_starts + 64)
    spent, returns = 0.0, {}
    for share in CHECKS:
        start = time.process_time() - spent
        while (spent := time.process_time() - start) < share * TASKS[drawn["task"]][0]:
            model.learn(1000, reset_num_timesteps=False)
        returns[f"return_{share}"] = round(float(np.mean(evaluate_policy(model, eval_env, N_EPISODES)[0])), 1)
    return drawn | {"steps": model.num_timesteps, **returns}


def print_effects(trials: pd.DataFrame) -> None:
    """By least squares, each level's score less that of the ingredient's first level, with its standard error."""
    _, low, high = np.transpose([TASKS[task] for task in trials["task"]])
    scores = trials.filter(like="return_").sub(low, axis=0).div(high - low, axis=0).clip(lower=0).mean(axis=1)
    levels = {f"{name} {each}": trials[name] == each for name, (_, *others) in INGREDIENTS.items() for each in others}
    design = pd.DataFrame(levels).join(pd.get_dummies(trials["task"])).to_numpy(float)
    effects = np.linalg.lstsq(design, scores)[0]
    variance = np.square(scores - design @ effects).sum() / (len(design) - design.shape[1])
    errors = np.sqrt(variance * np.linalg.pinv(design.T @ design).diagonal())
    print(f"{len(trials)} trials, with a mean score of {scores.mean():.2f}\n\n| Level | In place of | Gain |\n|---|---|---|")
    for level, effect, error in zip(levels, effects, errors, strict=False):
        print(f"| {level} | {INGREDIENTS[level.split()[0]][0]} | {effect:+.2f} ± {error:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, nargs=2, metavar=("START", "STOP"), default=(0, 0))
    parser.add_argument("--n-jobs", type=int, default=1)
    args = parser.parse_args()
    done = set(pd.read_csv(TRIALS)["trial"]) if TRIALS.exists() else set()
    with multiprocessing.get_context("fork").Pool(args.n_jobs, maxtasksperchild=1) as pool:
        for row in pool.imap_unordered(run, sorted(set(range(*args.trials)) - done)):
            pd.DataFrame([row]).to_csv(TRIALS, mode="a", header=not TRIALS.exists(), index=False)
    trials = pd.read_csv(TRIALS)
    for is_discrete, part in trials.groupby(trials["task"].isin(DISCRETE)):
        print(f"\n{'Discrete' if is_discrete else 'Continuous'} actions: ", end="")
        print_effects(part)


if __name__ == "__main__":
    main()
