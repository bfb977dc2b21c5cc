"""
The presets beside their peers, and `flashsac`'s `default` entry on tasks that took no part in tuning it.

    python benchmarks/presets.py --tasks LunarLander-v3 --contestants soft_rainbow dqn

It needs the extras `benchmark` and `dm-control`, and MUJOCO_GL=osmesa or egl for images. Runs that
benchmarks/results/presets.csv holds are skipped. Without --contestants, this prints the table.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import curves
import pandas as pd
import torch as th
from sb3_contrib.qrdqn import qrdqn

RUNS = Path(__file__).parent / "results" / "presets.csv"


@dataclass
class Task:
    """
    :param env_id: The env
    :param contestants: Each one's Zoo name, and its changes to that name's settings
    :param budget: The CPU seconds of a run, if it does not last its ``n_timesteps``
    :param n_episodes: Episodes in each evaluation
    :param n_evaluations: Evaluations in a run
    """

    env_id: str
    contestants: dict[str, tuple[str, dict[str, Any]]]
    budget: float | None = None
    n_episodes: int = 10
    n_evaluations: int = 5


def untuned(env_id: str, peer: str, **changes: Any) -> Task:
    """Our file does not list the env. The Zoo's own entry for the peer applies, if there is one."""
    return Task(env_id, {"flashsac": ("flashsac", {}), peer: (peer, changes)}, budget=150)


def discrete(env_id: str, **changes: Any) -> Task:
    contestants = {name: (name, {"n_timesteps": 100_000, **changes}) for name in ("soft_rainbow", "dqn", "qrdqn")}
    return Task(env_id, contestants, n_episodes=20)


TASKS = {
    "Reacher-v5 untuned": untuned("Reacher-v5", "sac"),
    "InvertedDoublePendulum-v5 untuned": untuned("InvertedDoublePendulum-v5", "sac"),
    "finger-spin untuned": untuned("dm_control/finger-spin-v0", "sac", policy="MultiInputPolicy"),
    "LunarLander-v3 untuned": untuned("LunarLander-v3", "dqn"),
    "LunarLander-v3": discrete("LunarLander-v3"),
    "Breakout": discrete("MinAtar/Breakout-v1"),
    "cartpole-swingup": Task(
        "dm_control/cartpole-swingup-v0", {"drq": ("drq", {}), "no shift": ("drq", {"random_shift": 0})}, n_episodes=5
    ),
    "HalfCheetah-v5": Task(
        "HalfCheetah-v5",
        {"sac_parallel": ("sac_parallel", {}), "sac_maxent": ("sac_maxent", curves.SHORT_CHEETAH)},
        budget=150,
        n_episodes=3,
        n_evaluations=15,
    ),
}


def speed_up_qrdqn() -> None:
    """Compile its loss, whose 170 x 170 terms per transition would take an hour a run. Steps are compared, and not time."""
    qrdqn.quantile_huber_loss = th.compile(qrdqn.quantile_huber_loss)


def measure(name: str, contestant: str, seed: int) -> list[Any]:
    task = TASKS[name]
    if task.env_id.startswith("MinAtar"):
        from minatar.gym import register_envs

        register_envs()
    elif task.env_id.startswith("dm_control"):
        import shimmy  # noqa: F401 (registers the tasks)
    algo, changes = task.contestants[contestant]
    return curves.train(algo, task.env_id, seed, changes, task.n_episodes, task.n_evaluations, task.budget)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--contestants", nargs="+", default=[])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    args = parser.parse_args()
    speed_up_qrdqn()
    for task in args.tasks:
        names = [name for name in args.contestants if name in TASKS[task].contestants]
        curves.add_missing(RUNS, [(task, name, seed) for name in names for seed in args.seeds], measure)
    if not args.contestants:
        curves.print_table(pd.read_csv(RUNS))


if __name__ == "__main__":
    main()
