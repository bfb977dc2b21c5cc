"""
Steps per second of the whole ``learn`` loop, beside the SAC of SB3, SBX and RLtools. Run it on an idle machine:

    python benchmarks/speed.py --cores 1

Each contestant lives in its own process, pinned to the same cores. After a warm-up they take turns at short rounds, so that a
drift in the machine's speed meets all of them alike. All use two critics and one update per transition.
Ours are compiled from the start on a CPU, unless their name says otherwise, and the compilation is not timed.
On several cores, SAC and SQL also compete with one thread, which shows what the further cores are worth.
"""

import argparse
import importlib.util
import itertools
import math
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
XQC_CRITICS = {"batch_norm": True, "weight_projection": True, "n_atoms": 51}
# Name -> package, class, policy and further arguments
OURS: dict[str, tuple[str, str, str, dict[str, Any]]] = {
    "sac": ("sb3_maxent", "SAC", "MlpPolicy", {}),
    "sac_bf16": ("sb3_maxent", "SAC", "MlpPolicy", {"precision": "bf16"}),
    # The recipe would make fewer updates than the peers.
    "sql": ("sb3_maxent", "SQL", "MlpPolicy", {"recipe": False, "policy_kwargs": {"normalize_observations": True}}),
    "sac_gmm": ("sb3_maxent", "SAC", "GMMPolicy", {}),
    "sac_lsp": ("sb3_maxent", "SAC", "LatentSpacePolicy", {}),
    "xqc": ("sb3_maxent", "SAC", "MlpPolicy", {"reward_scale": "auto", "policy_kwargs": XQC_CRITICS}),
}
MODELS = {
    "sb3": ("stable_baselines3", "SAC", "MlpPolicy", {}),
    "sbx": ("sbx", "SAC", "MlpPolicy", {}),
    **OURS,
    **{f"{name}_uncompiled": (*entry[:3], entry[3] | {"compile": False}) for name, entry in OURS.items()},
}
CONTESTANTS = [*MODELS, "rltools"]
ONE_THREAD = {"sac_one_thread": "sac", "sql_one_thread": "sql"}
# Contestant -> what to install
PEERS = {"sbx": "sbx-rl", "rltools": "rltools[mkl]"}


def make_learner(name: str, n_envs: int, task: str, device: str, steps: int) -> Callable[[], float]:
    """Return a function that trains for one round and gives its steps per second."""
    if name == "rltools":
        return make_rltools(task, steps)
    from stable_baselines3.common.env_util import make_vec_env

    if name in ONE_THREAD:
        importlib.import_module("torch").set_num_threads(1)
    package, class_name, policy, kwargs = MODELS[ONE_THREAD.get(name, name)]
    algorithm = getattr(importlib.import_module(package), class_name)
    env_id, width, batch_size = TASKS[task]
    kwargs = kwargs | {"policy_kwargs": {"net_arch": [width, width], **kwargs.get("policy_kwargs", {})}}
    if package == "sb3_maxent":
        kwargs.setdefault("compile", device == "cpu")
        # Acting is compiled only in long runs. The warm-up stands in for their start.
        importlib.import_module("sb3_maxent.compiling.acting").UPDATES_BEFORE_COMPILING = 1
    env = make_vec_env(env_id, n_envs)
    model = algorithm(policy, env, batch_size=batch_size, gradient_steps=n_envs, seed=0, device=device, **kwargs)
    model.learn(WARM_UP_STEPS)
    steps = math.ceil(steps / n_envs) * n_envs
    return lambda: steps / seconds(lambda: model.learn(steps, reset_num_timesteps=False))


def make_rltools(task: str, steps: int) -> Callable[[], float]:
    """The same for RLtools, whose MKL does not load in a process that has imported PyTorch."""
    import gymnasium as gym
    import rltools

    env_id, width, batch_size = TASKS[task]
    sizes = {"BATCH_SIZE": batch_size, "HIDDEN_DIM": width}
    sac = rltools.SAC(
        lambda: gym.wrappers.RescaleAction(gym.make(env_id), -1, 1),
        enable_evaluation=False,
        interface_name=task.replace("-", "_"),
        STEP_LIMIT=1_000_000,
        **{f"{network}_{name}": size for network in ("ACTOR", "CRITIC") for name, size in sizes.items()},
    )
    state = sac.State(0)

    def learn(n_steps: int) -> None:
        for _ in range(n_steps):
            state.step()

    learn(WARM_UP_STEPS)
    return lambda: steps / seconds(lambda: learn(steps))


def make_peak(dtype_name: str) -> Callable[[], float]:
    """Return a function that gives the best rate, in FLOP/s, at which a 256x256 weight multiplies rows on the CPU."""
    import torch as th

    from sb3_maxent.networks.inference import fast_linear

    def rate(n_rows: int) -> float:
        rows, weight = th.randn(n_rows + 256, 256).to(getattr(th, dtype_name)).split([n_rows, 256])
        return 2 * n_rows * 256**2 / min(seconds(lambda: fast_linear(rows, weight)) for _ in range(30))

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


def interleave(makers: dict[Any, Callable[[], Callable[[], float]]], n_rounds: int) -> dict[Any, list[float]]:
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

    results: dict[Any, list[float]] = {name: [] for name in workers}
    for _ in range(n_rounds):
        for name, (_, connection) in workers.items():
            connection.send(True)
            results[name].append(connection.recv())
    for process, connection in workers.values():
        connection.send(False)
        process.join()
    return results


def report(task: str, results: dict[Any, list[float]]) -> None:
    """The results are under each contestant's name and number of envs, and the peak rates under their types' names."""
    medians = {key: statistics.median(values) for key, values in results.items()}
    for name, n_envs in (key for key in results if isinstance(key, tuple)):
        speeds, median = results[name, n_envs], medians[name, n_envs]
        ratios = [f"{median / medians[peer, n_envs]:.2f}" if (peer, n_envs) in medians else "" for peer in ("sb3", "sbx")]
        peak = medians.get("bfloat16" if name == "sac_bf16" else "float32")
        is_plain_sac = name in ("sb3", *PEERS, "sac", "sac_bf16")
        share = f"{median * sac_flop_per_step(task) / peak:.0%}" if peak and is_plain_sac else ""
        cells = [task, name, n_envs, f"{median:.0f}", f"{min(speeds):.0f} to {max(speeds):.0f}", *ratios, share]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    for dtype_name in (key for key in results if isinstance(key, str)):
        print(f"| {task} | {dtype_name} peak | | | {medians[dtype_name] / 1e9:.0f} GFLOP/s | | | |", flush=True)


def supports_bf16(device: str) -> bool:
    import torch as th

    from sb3_maxent.networks import mlp

    return mlp.supports_bf16(th.device(device))


def pin(n_cores: int) -> None:
    """The contestants' processes inherit both the cores and the thread count."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-n_cores:])
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(n_cores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=["sb3", "sbx", *OURS])
    parser.add_argument("--envs", type=int, nargs="+", default=[1], help="envs, and so updates in each call of train")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--steps", type=int, default=200, help="steps per round")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    for name, package in PEERS.items():
        if name in args.contestants and importlib.util.find_spec(name) is None:
            parser.error(f"{name} is missing. Install {package}, or leave it out of --contestants.")
    if "rltools" in args.contestants and (args.envs, args.device) != ([1], "cpu"):
        parser.error("rltools runs here with one env, on a CPU. Leave it out of --contestants.")

    pin(args.cores)
    has_bf16 = supports_bf16(args.device)
    contestants = [name for name in args.contestants if has_bf16 or "bf16" not in name]
    contestants += [name for name, original in ONE_THREAD.items() if args.cores > 1 and original in contestants]
    os.environ["JAX_PLATFORMS"] = args.device
    models = [line.split(":")[1].strip() for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    print(f"{models[0] if models else platform.machine()}, {args.cores} core(s), device {args.device}\n")
    print("| Task | Contestant | Envs | Steps/s | Range | x SB3 | x SBX | Share of peak |\n" + "|---" * 8 + "|")
    for task in args.tasks:
        runs = itertools.product(contestants, args.envs)
        makers: dict[Any, Any] = {run: partial(make_learner, *run, task, args.device, args.steps) for run in runs}
        if args.device == "cpu":
            makers |= {name: partial(make_peak, name) for name in (["float32", "bfloat16"] if has_bf16 else ["float32"])}
        report(task, interleave(makers, args.rounds))


if __name__ == "__main__":
    main()
