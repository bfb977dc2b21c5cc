"""
Fill the cache from another process, while training goes on.

Nothing rests on it. A run that needs a library waits at the cache's lock if this process is building that, and otherwise
builds it itself, so it also meets any error itself.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import torch as th
from torch import fx

from sb3_maxent.compiling import inductor
from sb3_maxent.compiling.cache import discard_partial, is_intact

# The process is short-lived, so it need not spend time on garbage collection.
START = "import gc, sys; gc.disable(); sys.path[:] = {!r}; import {} as this; this.serve()"
# The process's standard input takes the path of one job in each line. It ends when that is closed and all are done.
_workers: list[subprocess.Popen[str]] = []
# The file of each job that they were given, and its entry in the cache.
_jobs: dict[Path, Path] = {}


class _Earlier(NamedTuple):
    """Stands for a node."""

    name: str


class Job(NamedTuple):
    """A graph as plain data, since PyTorch would trace a pickled one anew, and all else that its library depends on."""

    entry: Path
    nodes: list[tuple[str, str, Any, Any]]
    layouts: list[tuple[Any, ...]]
    config: bytes
    modes: tuple[int, th.dtype, bool]


def build_ahead(graph: fx.GraphModule, examples: list[th.Tensor]) -> None:
    """Have the graph's library built, unless the cache holds it."""
    from torch._inductor import config

    entry = inductor.cache_entry(graph, examples)
    if is_intact(entry):
        return
    with inductor.pinned_options():
        job = Job(entry, _nodes(graph.graph), inductor.layouts(examples), config.save_config(), inductor.modes())
    with tempfile.NamedTemporaryFile(dir=entry.parent, suffix=".job", delete=False) as file:
        _jobs[Path(file.name)] = entry
        pickle.dump(job, file)
    print(file.name, file=_worker().stdin, flush=True)


def dismiss() -> None:
    """No more jobs are expected, so the process may end after those that it has."""
    for worker in _workers:
        with suppress(OSError):
            worker.stdin.close()  # type: ignore[union-attr]


def _worker() -> subprocess.Popen[str]:
    _workers[:] = [worker for worker in _workers if worker.poll() is None]
    if not _workers or _workers[-1].stdin.closed:  # type: ignore[union-attr]
        # In a session of its own, so that Ctrl-C leaves it to a run that lives on to write a checkpoint.
        silent: dict[str, Any] = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
        command = [sys.executable, "-c", START.format([path for path in sys.path if isinstance(path, str)], __name__)]
        _workers.append(subprocess.Popen(command, stdin=subprocess.PIPE, text=True, **silent))
    return _workers[-1]


@atexit.register
def _end_workers() -> None:
    for worker in (worker for worker in _workers if worker.poll() is None):
        os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()
    while _jobs:
        path, entry = _jobs.popitem()
        with suppress(OSError):
            path.unlink(missing_ok=True)
            discard_partial(entry)


def _forget_workers() -> None:
    """A fork must neither keep them alive nor end them."""
    dismiss()
    _workers.clear()
    _jobs.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


def _nodes(graph: fx.Graph) -> list[tuple[str, str, Any, Any]]:
    """PyTorch's operators go by their names."""
    from torch._ops import OpOverload

    def describe(node: fx.Node) -> tuple[str, str, Any, Any]:
        target = str(node.target) if isinstance(node.target, OpOverload) else node.target
        return node.name, node.op, target, fx.map_arg((node.args, node.kwargs), lambda earlier: _Earlier(earlier.name))

    return list(map(describe, graph.nodes))


def _module(nodes: list[tuple[str, str, Any, Any]]) -> fx.GraphModule:
    """The inverse of ``_nodes``."""
    from torch.utils._pytree import tree_map_only

    graph, made = fx.Graph(), dict[str, fx.Node]()
    for name, kind, target, arguments in nodes:
        if kind == "call_function" and isinstance(target, str):
            target = reduce(getattr, target.split("."), th.ops)
        args, kwargs = tree_map_only(
            _Earlier, lambda earlier: made[earlier.name], arguments, lambda each: type(each) is _Earlier
        )
        made[name] = graph.create_node(kind, target, args, kwargs, name)
    return fx.GraphModule({}, graph)


def serve() -> None:
    """The other process."""
    from torch._inductor import config

    for path in (Path(line.rstrip("\n")) for line in sys.stdin):
        with suppress(Exception):
            job = pickle.loads(path.read_bytes())
            path.unlink()
            config.load_config(job.config)
            n_threads, dtype, is_deterministic = job.modes
            th.set_num_threads(n_threads)
            th.set_default_dtype(dtype)
            th.use_deterministic_algorithms(is_deterministic)
            examples = [th.empty_strided(shape, stride, dtype=dtype) for shape, stride, dtype in job.layouts]
            inductor.build_library(job.entry, _module(job.nodes), examples)
