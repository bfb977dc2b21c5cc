"""
The time of one deterministic action, from ``predict`` and from the exported graph, on one thread. Run it on an idle machine:

    python benchmarks/latency.py

The time does not depend on the weights, so the models are untrained.
"""

import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch as th

from sb3_maxent import SAC, SQL

N_CALLS = 2000
POLICIES = {
    "`SAC`": (SAC, "MlpPolicy"),
    "`SAC`, recurrent": (SAC, "MlpLstmPolicy"),
    "`SQL`": (SQL, "MlpPolicy"),
    "`SAC`, a flow": (SAC, "LatentSpacePolicy"),
}


def milliseconds(call: Callable[[], Any]) -> str:
    """The median and the 99th percentile."""
    times = 1000 * np.array(timeit.repeat(call, number=1, repeat=N_CALLS))
    return "; ".join(f"{value:.2f}" for value in np.percentile(times, [50, 99]))


def exported_step(model: Any, obs: np.ndarray) -> Callable[[], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        session = onnxruntime.InferenceSession(model.export_onnx(Path(folder, "policy.onnx")), options)
    shapes = {port.name: port.shape for port in session.get_inputs() if port.name.startswith("state.")}
    state = {name: np.zeros((layers, 1, size), np.float32) for name, (layers, _, size) in shapes.items()}
    return lambda: session.run(None, {"observation": obs[None], **state})


def table_line(name: str) -> str:
    algorithm, policy = POLICIES[name]
    model = algorithm(policy, "HalfCheetah-v5", buffer_size=1000, recipe=False, device="cpu")
    [obs] = model.get_env().reset()
    calls = (lambda: model.predict(obs, deterministic=True), exported_step(model, obs))
    return f"| {name} | {' | '.join(map(milliseconds, calls))} |"


if __name__ == "__main__":
    th.set_num_threads(1)
    print("| Policy | `predict` | ONNX Runtime |\n|---|---|---|", *map(table_line, POLICIES), sep="\n")
