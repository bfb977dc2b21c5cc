"""
The CPU time of each call that users make, on a small and a large input, uncompiled and on one thread:

    python benchmarks/calls.py

Each figure is the best of a few calls. The models have their default sizes and HalfCheetah's spaces, and are untrained.
``latency.py`` gives the spread of a single ``predict``, and ``speed.py`` times the whole training loop.
"""

import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_maxent import CQL, SAC, SQL
from sb3_maxent.buffers import HindsightReplayBuffer, PrioritizedReplayBuffer
from sb3_maxent.datasets import open_dataset, save_dataset
from sb3_maxent.networks.actors import ImplicitActor

ENV = "HalfCheetah-v5"
SPACES = dict(observation_space=spaces.Box(-np.inf, np.inf, (17,), np.float64), action_space=spaces.Box(-1, 1, (6,)))
ROWS, N_ACTIONS, EPISODE_LENGTH = (1, 10_000), 16, 20
# A call is repeated for about this long.
SECONDS = 1.0
Call = Callable[[], Any]


def build(algorithm: Any = SAC, policy: str = "MlpPolicy", env: str = ENV, **arguments: Any) -> Any:
    return algorithm(policy, env, seed=0, device="cpu", compile=False, recipe=False, **arguments)


ACTORS = {
    "Gaussian": build,
    "Categorical (CartPole)": partial(build, env="CartPole-v1"),
    "Mixture": partial(build, policy="GMMPolicy"),
    "Flow": partial(build, policy="LatentSpacePolicy"),
    "`SQL`'s particles": partial(build, SQL),
    "`SQL`'s implicit sampler": partial(build, SQL, policy_kwargs=dict(actor_class=ImplicitActor)),
}


def seconds(call: Call) -> float:
    timer = timeit.Timer(call, timer=time.process_time)
    first = timer.timeit(1)
    return min([first, *timer.repeat(min(int(SECONDS / max(first, 1e-4)), 1000), 1)])


def milliseconds(*times: float) -> str:
    return "; ".join(f"{1000 * each:,.{2 if each < 0.01 else 0}f}" for each in times)


def timed(*calls: Call) -> str:
    return milliseconds(*map(seconds, calls))


def questions(model: Any, n_rows: int) -> dict[str, Call]:
    obs = np.random.randn(n_rows, *model.observation_space.shape)
    actions, _ = model.predict(obs)
    return {
        "`predict`, deterministic": partial(model.predict, obs, deterministic=True),
        "`predict`": partial(model.predict, obs),
        "`q_values`": partial(model.q_values, obs, actions),
        "`log_prob`": partial(model.log_prob, obs, actions),
        f"`sample_actions`, {N_ACTIONS}": partial(model.sample_actions, obs, N_ACTIONS),
        f"`soft_value`, {N_ACTIONS}": partial(model.soft_value, obs, N_ACTIONS),
    }


def actor_rows() -> Iterator[list[str]]:
    yield ["Milliseconds for 1; 10,000 rows", *questions(build(), 1)]
    for name, make in ACTORS.items():
        model = make()
        small, large = (questions(model, n_rows) for n_rows in ROWS)
        refused = () if model.actor.has_density else ("`log_prob`",)
        yield [name, *("" if key in refused else timed(small[key], large[key]) for key in small)]


def import_seconds(statement: str) -> float:
    """In a new process, whose own start counts too."""
    command = [sys.executable, "-c", f"{statement}; import time; print(time.process_time())"]
    return min(float(subprocess.check_output(command)) for _ in range(2))


def random_steps(n_steps: int) -> dict[str, Any]:
    states = np.random.randn(n_steps + 1, 17)
    return SPACES | {
        "observations": states[:-1],
        "actions": np.random.uniform(-1, 1, (n_steps, 6)).astype(np.float32),
        "rewards": np.random.randn(n_steps),
        "next_observations": states[1:],
        "terminations": np.arange(1, n_steps + 1) % EPISODE_LENGTH == 0,
        "truncations": np.zeros(n_steps, bool),
    }


def collected(**arguments: Any) -> Any:
    """A model with 2,000 random steps in its replay."""
    return build(learning_starts=2000, **arguments).learn(2000)


def model_rows(folder: Path) -> Iterator[list[str]]:
    imports = map(import_seconds, ("import sb3_maxent", "from sb3_maxent import SAC"))
    yield ["Import", "the package; `SAC`", milliseconds(*imports)]
    builders = [partial(build, policy_kwargs=dict(net_arch=[width, width])) for width in (64, 1024)]
    yield ["Construction, with the env", "2x64; 2x1024", timed(*builders)]
    paths = [folder / "small.zip", folder / "large.zip"]
    yield ["`save`", "2x64; 2x1024", timed(*(partial(make().save, path) for make, path in zip(builders, paths, strict=True)))]
    yield ["`load`", "2x64; 2x1024", timed(*(partial(SAC.load, path, device="cpu") for path in paths))]


def update_rows() -> Iterator[list[str]]:
    models = {
        "An update": collected(),
        "A recurrent update": collected(policy="MlpLstmPolicy"),
        "An offline update of `SAC`": build(dataset=random_steps(100_000)).learn_offline(1),
        "An offline update of `CQL`": build(CQL, dataset=random_steps(100_000)).learn_offline(1),
    }
    for name, model in models.items():
        yield [name, "batches of 32; 256", timed(*(partial(model.train, 1, size) for size in (32, 256)))]


def replay_rows() -> Iterator[list[str]]:
    models = {
        "uniform": collected(),
        "prioritized": collected(replay_buffer_class=PrioritizedReplayBuffer),
        "hindsight": collected(policy="MultiInputPolicy", env="MaxEnt/MazeA-v0", replay_buffer_class=HindsightReplayBuffer),
    }
    for name, model in models.items():
        samples = [partial(model.replay_buffer.sample, size) for size in (256, 4096)]
        yield [f"A sample of {name} replay", "batches of 256; 4,096", timed(*samples)]


def dataset_rows(folder: Path) -> Iterator[list[str]]:
    for name, suffix in {"an `.npz` file": ".npz", f"Minari's episodes of {EPISODE_LENGTH} steps": ""}.items():
        paths = {n_steps: folder / f"steps-{n_steps}{suffix}" for n_steps in (1000, 100_000)}
        for n_steps, path in paths.items():
            save_dataset(random_steps(n_steps), path)
        yield [f"Opening {name}", "1,000; 100,000 steps", timed(*(partial(open_dataset, path) for path in paths.values()))]


def other_rows(folder: Path) -> Iterator[list[str]]:
    yield ["Call", "Small; large", "Milliseconds"]
    for rows in (model_rows(folder), update_rows(), replay_rows(), dataset_rows(folder)):
        yield from rows


def print_table(rows: Iterator[list[str]]) -> None:
    header = next(rows)
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    th.set_num_threads(1)
    print_table(actor_rows())
    with tempfile.TemporaryDirectory() as folder:
        print_table(other_rows(Path(folder)))
