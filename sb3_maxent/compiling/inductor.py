"""
Build a traced graph into a shared library with PyTorch's Inductor, and keep that in a cache on disk.

Inductor compiles ahead of time here, so loading a cached library does not even import the compiler.
"""

import ctypes
import platform
import signal
import subprocess
import tempfile
import threading
import warnings
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch as th
from filelock import FileLock
from torch import fx
from torch._inductor.runtime.cache_dir_utils import cache_dir

from sb3_maxent.compiling import products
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


def load_library(graph: fx.GraphModule, examples: list[th.Tensor], verbose: bool, job: str = "the update") -> Library:
    """
    Load the graph's library, and build it first unless the cache has it.

    :param graph: The graph
    :param examples: Inputs with the layout that all later ones must have: the library does not check that
    :param verbose: Whether to say what the wait is for
    :param job: What the graph does, for that message
    """
    folder = _folder(_cache_key(graph, examples))
    if verbose:
        outlook = ": found in the cache." if _is_intact(folder) else ". This can take a minute, once."
        print(f"Compiling {job}{outlook}", flush=True)
    if products.has_kernel():
        _load_kernel()
    library = _cached(folder, partial(_compile, graph, examples))
    return th._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1).run  # type: ignore[attr-defined]


@cache
def _load_kernel() -> ctypes.CDLL:
    """Make the matrix product known to all libraries that this process loads from now on."""
    source = products.KERNEL_SOURCE.read_text()
    library = _cached(_folder(_key(source)), partial(_compile_kernel, source))
    return ctypes.CDLL(str(library), mode=ctypes.RTLD_GLOBAL)


def _cache_key(graph: fx.GraphModule, examples: list[th.Tensor]) -> str:
    """A graph's library uses a fixed number of threads."""
    layouts = [(example.shape, example.stride(), example.dtype) for example in examples]
    return _key(graph.code, layouts, th.get_num_threads())


def _key(*contents: object) -> str:
    """A hash of all that a library depends on. It uses every instruction of this CPU."""
    capabilities = sorted(th.cpu.get_capabilities().items()) if hasattr(th.cpu, "get_capabilities") else platform.node()
    machine = capabilities, th.backends.cpu.get_cpu_capability()
    return checksum(repr((CACHE_VERSION, contents, OPTIONS, th.__version__, compiler_version(), machine)).encode())


def _folder(key: str) -> Path:
    return Path(cache_dir()) / "sb3_maxent" / key


def _cached(folder: Path, compile_to: Callable[[Path], None]) -> Path:
    """The folder's library, which is built if need be. Of several processes, one builds and the others wait."""
    if not _is_intact(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not _is_intact(folder):
                _build(folder, compile_to)
    return folder / LIBRARY


def _is_intact(folder: Path) -> bool:
    """Loading a damaged library would crash the process. The checksum is written last."""
    try:
        return (folder / CHECKSUM).read_bytes() == file_checksum(folder / LIBRARY).encode()
    except FileNotFoundError:
        return False


def _build(folder: Path, compile_to: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch) / LIBRARY
        compile_to(library)
        write_atomically(folder / LIBRARY, library.read_bytes())
        # This lists the operators that the library calls through PyTorch's dispatcher. The loader looks for it by this name.
        for operators in library.parent.glob("*.wrapper.json"):
            write_atomically((folder / LIBRARY).with_suffix(".json"), operators.read_bytes())
    write_atomically(folder / CHECKSUM, file_checksum(folder / LIBRARY).encode())


def _compile(graph: fx.GraphModule, examples: list[th.Tensor], library: Path) -> None:
    options = _known_options() | {"aot_inductor.output_path": str(library)}
    with th._inductor.config.patch({"aot_inductor.custom_ops_to_c_shims": products.C_FUNCTIONS}):
        _despite_signals(lambda: th._inductor.aot_compile(deepcopy(graph), tuple(examples), options=options))


def _compile_kernel(source: str, library: Path) -> None:
    from torch._inductor.cpp_builder import CppBuilder, CppTorchOptions
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    source_file = library.with_suffix(".cpp")
    source_file.write_text(source)
    with th._inductor.config.patch(_known_options()):
        options = CppTorchOptions(vec_isa=pick_vec_isa())
        _despite_signals(CppBuilder(library.stem, str(source_file), options, str(library.parent)).build)


def _known_options() -> dict[str, Any]:
    known = th._inductor.list_options()
    return {name: value for name, value in OPTIONS.items() if name in known}


def _despite_signals(run_compiler: Callable[[], object]) -> None:
    while True:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                run_compiler()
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
