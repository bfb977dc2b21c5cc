"""
Build a traced graph into a shared library with PyTorch's Inductor, and keep that in a cache on disk.

Inductor compiles ahead of time here, so loading a cached library does not even import the compiler.
"""

import platform
import signal
import subprocess
import tempfile
import threading
import warnings
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import torch as th
from filelock import FileLock
from torch import fx
from torch._inductor.runtime.cache_dir_utils import cache_dir

from sb3_maxent.files import checksum, file_checksum, write_atomically

# Takes a graph's inputs, and returns its outputs.
Library = Callable[[list[th.Tensor]], list[th.Tensor]]

OPTIONS = {
    # Noise that stayed in the graph comes from PyTorch's generator, which checkpoints hold.
    "fallback_random": True,
    # The others only shorten the compilation.
    "compile_threads": 1,
    "pattern_matcher": False,
    "cpp.vec_isa_ok": True,
    "aot_inductor.precompile_headers": False,
    "aot_inductor.compile_wrapper_opt_level": "O0",
    "aot_inductor.enable_line_tables": False,
}
# Raise this when a folder of the cache must hold something else for the same graph.
CACHE_VERSION = 1
LIBRARY, CHECKSUM = "update.so", "checksum"

# Tracing and compiling set state of the whole process, and Optuna's trials may run in threads.
COMPILER_LOCK = threading.RLock()


def compiler_version() -> str:
    """What the C++ compiler says of itself. It raises if there is none."""
    from torch._inductor.cpp_builder import get_compiler_version_info, get_cpp_compiler

    return get_compiler_version_info(get_cpp_compiler())


def load_library(graph: fx.GraphModule, examples: list[th.Tensor], verbose: bool) -> Library:
    """
    Load the graph's library, and build it first unless the cache has it. Of several processes, one builds and the others wait.

    :param graph: The graph
    :param examples: Inputs with the layout that all later ones must have: the library does not check that
    :param verbose: Whether to say what the wait is for
    """
    folder = Path(cache_dir()) / "sb3_maxent" / _cache_key(graph, examples)
    is_cached = _is_intact(folder)
    if verbose:
        print(
            "Compiling the update" + (": found in the cache." if is_cached else ". This can take a minute, once."), flush=True
        )
    if not is_cached:
        folder.parent.mkdir(exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not _is_intact(folder):
                _build(graph, examples, folder)
    return th._C._aoti.AOTIModelContainerRunnerCpu(str(folder / LIBRARY), 1).run  # type: ignore[attr-defined]


def _cache_key(graph: fx.GraphModule, examples: list[th.Tensor]) -> str:
    """A hash of all that the library depends on. It uses every instruction of this CPU, and a fixed number of threads."""
    layouts = [(example.shape, example.stride(), example.dtype) for example in examples]
    capabilities = sorted(th.cpu.get_capabilities().items()) if hasattr(th.cpu, "get_capabilities") else platform.node()
    machine = capabilities, th.backends.cpu.get_cpu_capability(), th.get_num_threads()
    return checksum(repr((CACHE_VERSION, graph.code, layouts, OPTIONS, th.__version__, compiler_version(), machine)).encode())


def _is_intact(folder: Path) -> bool:
    """Loading a damaged library would crash the process. The checksum is written last."""
    try:
        return (folder / CHECKSUM).read_bytes() == file_checksum(folder / LIBRARY).encode()
    except FileNotFoundError:
        return False


def _build(graph: fx.GraphModule, examples: list[th.Tensor], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch) / LIBRARY
        _compile(graph, examples, library)
        write_atomically(folder / LIBRARY, library.read_bytes())
        # This lists the operators that the library calls through PyTorch's dispatcher. The loader looks for it by this name.
        for operators in library.parent.glob("*.wrapper.json"):
            write_atomically((folder / LIBRARY).with_suffix(".json"), operators.read_bytes())
    write_atomically(folder / CHECKSUM, file_checksum(folder / LIBRARY).encode())


def _compile(graph: fx.GraphModule, examples: list[th.Tensor], library: Path) -> None:
    known = th._inductor.list_options()
    options = {name: value for name, value in OPTIONS.items() if name in known} | {"aot_inductor.output_path": str(library)}
    while True:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                th._inductor.aot_compile(deepcopy(graph), tuple(examples), options=options)
            return
        except Exception as error:
            # Ctrl-C and schedulers signal the compiler too. If the run lives on to write a checkpoint, an uncompiled
            # update in that would round differently from an unbroken run's.
            if not _was_interrupted(error):
                raise


def _was_interrupted(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, subprocess.CalledProcessError):
        error = error.__cause__ or error.__context__
    return error is not None and -error.returncode in (signal.SIGINT, signal.SIGTERM)
