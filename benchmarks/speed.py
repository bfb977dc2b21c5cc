"""
Steps per second of the whole ``learn`` loop, beside SB3's SAC and SBX's. Run it on an idle machine:

    python benchmarks/speed.py --cores 1

Each contestant lives in its own process, pinned to the same cores. After a warm-up they take turns at short rounds, so that a
drift in the machine's speed meets all of them alike. All use two critics and one update per step. Ours are compiled from the
start on a CPU, unless their name says otherwise, and the compilation is not timed.
On several cores, SAC and SQL also compete with one thread, which shows what the further cores are worth.
"""

import argparse
import importlib.util
import multiprocessing
import os
import platform
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

WARM_UP_STEPS = 300
# Name -> env, width of the two hidden layers, and batch size
TASKS = {
    "cheetah-256": ("HalfCheetah-v5", 256, 256),
    "humanoid-256": ("Humanoid-v5", 256, 256),
    "cheetah-128": ("HalfCheetah-v5", 128, 128),
    "pendulum-64": ("Pendulum-v1", 64, 256),
}
# Name -> package, class, policy and further arguments
CONTESTANTS: dict[str, tuple[str, str, str, dict[str, Any]]] = {
    "sb3": ("stable_baselines3", "SAC", "MlpPolicy", {}),
    "sbx": ("sbx", "SAC", "MlpPolicy", {}),
    "sac": ("sb3_maxent", "SAC", "MlpPolicy", {}),
    "sac_uncompiled": ("sb3_maxent", "SAC", "MlpPolicy", {"compile": False}),
    "sac_bf16": ("sb3_maxent", "SAC", "MlpPolicy", {"precision": "bf16"}),
    "sql": ("sb3_maxent", "SQL", "MlpPolicy", {}),
    "sql_uncompiled": ("sb3_maxent", "SQL", "MlpPolicy", {"compile": False}),
    "sac_gmm": ("sb3_maxent", "SAC", "GMMPolicy", {}),
    "sac_lsp": ("sb3_maxent", "SAC", "LatentSpacePolicy", {}),
}

ONE_THREAD = {"sac_one_thread": "sac", "sql_one_thread": "sql"}


def make_learner(name: str, task: str, device: str, steps: int) -> Callable[[], float]:
    """Return a function that trains for one round and gives its steps per second."""
    if name in ONE_THREAD:
        importlib.import_module("torch").set_num_threads(1)
    package, class_name, policy, kwargs = CONTESTANTS[ONE_THREAD.get(name, name)]
    algorithm = getattr(importlib.import_module(package), class_name)
    env_id, width, batch_size = TASKS[task]
    kwargs = {"compile": device == "cpu", **kwargs} if package == "sb3_maxent" else kwargs
    policy_kwargs = {"net_arch": [width, width]}
    model = algorithm(policy, env_id, batch_size=batch_size, policy_kwargs=policy_kwargs, seed=0, device=device, **kwargs)
    if package == "sb3_maxent":
        # Acting is compiled only in long runs. The warm-up stands in for their start.
        importlib.import_module("sb3_maxent.compiling.acting").UPDATES_BEFORE_COMPILING = 1
    model.learn(WARM_UP_STEPS)
    return lambda: steps / seconds(lambda: model.learn(steps, reset_num_timesteps=False))


def make_peak(dtype_name: str) -> Callable[[], float]:
    """Return a function that gives the best rate, in FLOP/s, at which a 256x256 weight multiplies rows on the CPU."""
    import torch as th

    def rate(n_rows: int) -> float:
        rows, weight = th.randn(n_rows + 256, 256).to(getattr(th, dtype_name)).split([n_rows, 256])
        return 2 * n_rows * 256**2 / min(seconds(lambda: th.mm(rows, weight)) for _ in range(30))

    return lambda: max(map(rate, (256, 1024, 4096)))


def sac_flop_per_step(task: str) -> int:
    """The arithmetic that the matrix products of one SAC update need."""
    import gymnasium as gym

    env_id, width, batch_size = TASKS[task]
    env = gym.make(env_id)
    (obs_dim,), (action_dim,) = env.observation_space.shape, env.action_space.shape
    actor_input, actor_rest = obs_dim * width, width * (width + 2 * action_dim)
    critic_input, critic_rest = (obs_dim + action_dim) * width, width * (width + 1)
    # The actor: two forward passes and a backward one. Each critic: three forward, one to its weights and one to the action.
    actor = 3 * actor_input + 4 * actor_rest
    critic = 4 * critic_input + 6 * critic_rest + action_dim * width
    return 2 * batch_size * (actor + 2 * critic)


def seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def serve(make: Callable[[], Callable[[], float]], connection: Connection) -> None:
    measure = make()
    connection.send(None)
    with suppress(EOFError):
        while connection.recv():
            connection.send(measure())


def interleave(makers: dict[str, Callable[[], Callable[[], float]]], n_rounds: int) -> dict[str, list[float]]:
    """Start one process for each maker, and let them measure in turn."""
    context = multiprocessing.get_context("spawn")
    workers = {}
    for name, make in makers.items():
        ours, theirs = context.Pipe()
        workers[name] = context.Process(target=serve, args=(make, theirs), daemon=True), ours
        workers[name][0].start()
        theirs.close()
    for _, connection in workers.values():
        connection.recv()

    results: dict[str, list[float]] = {name: [] for name in workers}
    for _ in range(n_rounds):
        for name, (_, connection) in workers.items():
            connection.send(True)
            results[name].append(connection.recv())
    for process, connection in workers.values():
        connection.send(False)
        process.join()
    return results


def report(task: str, results: dict[str, list[float]]) -> None:
    medians = {name: statistics.median(values) for name, values in results.items()}
    flop = sac_flop_per_step(task)
    contestants = [name for name in medians if name in CONTESTANTS or name in ONE_THREAD]
    for name in contestants:
        ratios = [f"{medians[name] / medians[peer]:.2f}" if peer in medians else "" for peer in ("sb3", "sbx")]
        peak = medians.get("bfloat16" if name == "sac_bf16" else "float32")
        share = f"{medians[name] * flop / peak:.0%}" if peak and name in ("sb3", "sbx", "sac", "sac_bf16") else ""
        spread = f"{min(results[name]):.0f} to {max(results[name]):.0f}"
        print(f"| {task} | {name} | {medians[name]:.0f} | {spread} | {' | '.join(ratios)} | {share} |", flush=True)
    for dtype_name in sorted(medians.keys() - contestants):
        print(f"| {task} | {dtype_name} peak | | {medians[dtype_name] / 1e9:.0f} GFLOP/s | | | |", flush=True)


def supports_bf16(device: str) -> bool:
    import torch as th

    from sb3_maxent.networks import precision

    return precision.supports_bf16(th.device(device))


def pin(n_cores: int) -> None:
    """The contestants' processes inherit both the cores and the thread count."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-n_cores:])
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(n_cores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--steps", type=int, default=100, help="steps per round")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if "sbx" in args.contestants and importlib.util.find_spec("sbx") is None:
        parser.error("SBX is missing. Install the extra named benchmark, or leave sbx out of --contestants.")

    pin(args.cores)
    has_bf16 = supports_bf16(args.device)
    contestants = [name for name in args.contestants if has_bf16 or name != "sac_bf16"]
    contestants += [name for name, original in ONE_THREAD.items() if args.cores > 1 and original in contestants]
    os.environ["JAX_PLATFORMS"] = args.device
    models = [line.split(":")[1].strip() for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    print(f"{models[0] if models else platform.machine()}, {args.cores} core(s), device {args.device}\n")
    print("| Task | Contestant | Steps/s | Range | x SB3 | x SBX | Share of peak |\n|---|---|---|---|---|---|---|")
    for task in args.tasks:
        makers = {name: partial(make_learner, name, task, args.device, args.steps) for name in contestants}
        if args.device == "cpu":
            makers |= {name: partial(make_peak, name) for name in (["float32", "bfloat16"] if has_bf16 else ["float32"])}
        report(task, interleave(makers, args.rounds))


if __name__ == "__main__":
    main()
