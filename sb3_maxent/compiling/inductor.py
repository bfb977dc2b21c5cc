"""
Build a traced graph into a shared library with PyTorch's Inductor.

Inductor compiles ahead of time here, so loading a cached library does not even import the compiler.
"""

import ctypes
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch as th
from torch import fx

from sb3_maxent.compiling import products
from sb3_maxent.compiling.cache import VARIABLE, cache_folder, ensure, is_intact
from sb3_maxent.errors import CompilationError
from sb3_maxent.saving.files import checksum, file_checksum

# Takes a graph's inputs, and returns its outputs.
Library = Callable[[list[th.Tensor]], list[th.Tensor]]

OPTIONS = {
    # Noise that stayed in the graph comes from PyTorch's generator, which checkpoints hold.
    "fallback_random": True,
    # Inductor keeps precompiled headers in the shared temporary folder, whichever cache it is given.
    "aot_inductor.precompile_headers": False,
    "cpp_cache_precompile_headers": False,
    # No key could cover passes that the user wrote for other graphs.
    **{f"{stage}_custom_{time}_pass": None for stage in ("joint", "post_grad") for time in ("pre", "post")},
    **dict.fromkeys(["pre_grad_custom_pass", "_pre_fusion_custom_pass", "_post_fusion_custom_pass"]),
    # The others only shorten the compilation.
    "compile_threads": 1,
    "pattern_matcher": False,
    "cpp.vec_isa_ok": True,
    "aot_inductor.compile_wrapper_opt_level": "O0",
    "aot_inductor.enable_line_tables": False,
}
# The environment variables that Inductor, GCC and Clang read as they build.
BUILD_VARIABLES = re.compile(
    r"TORCHINDUCTOR_(?!CACHE_DIR|COMPILE_THREADS)\w+|ATEN_CPU_CAPABILITY|OMP_PREFIX|CPATH|CPLUS_INCLUDE_PATH|LIBRARY_PATH"
    r"|COMPILER_PATH|GCC_EXEC_PREFIX|LD_RUN_PATH|CCC_OVERRIDE_OPTIONS|SDKROOT|MACOSX_DEPLOYMENT_TARGET"
)
# Raise this when an entry of the cache must hold something else for the same graph.
CACHE_VERSION = 2
LIBRARY = "update.so"

# Tracing and compiling set state of the whole process, and Optuna's trials may run in threads.
COMPILER_LOCK = threading.RLock()


def compiler_version() -> str:
    """What tells this C++ compiler from others, also from a script that calls it with more flags. Raises if there is none."""
    if sys.platform == "win32":
        raise CompilationError("this package does not compile on Windows (it does under WSL)")
    from torch._inductor import config
    from torch._inductor.cpp_builder import get_compiler_version_info, get_cpp_compiler

    names = [config.cpp.cxx] if isinstance(config.cpp.cxx, str) else list(filter(None, config.cpp.cxx))
    if not any(map(shutil.which, names)):
        raise CompilationError(
            f"no C++ compiler was found as {' or '.join(names)}: install g++ (on Debian or Ubuntu, `apt install g++`; "
            "on macOS, `xcode-select --install`), or name one in the environment variable CXX"
        )
    compiler = get_cpp_compiler()
    return get_compiler_version_info(compiler) + file_checksum(Path(shutil.which(compiler) or compiler))


def load_library(graph: fx.GraphModule, examples: list[th.Tensor], verbose: bool, job: str = "the update") -> Library:
    """
    Load the graph's library, and build it first unless the cache has it.

    :param graph: The graph
    :param examples: Inputs with the layout that all later ones must have: the library does not check that
    :param verbose: Whether to say what the wait is for
    :param job: What the graph does, for that message
    """
    runner_class = th._C._aoti.AOTIModelContainerRunnerCpu  # type: ignore[attr-defined]
    entry = cache_folder() / _cache_key(graph, examples)
    if verbose:
        outlook = ": found in the cache." if is_intact(entry) else ". This can take a minute, once."
        print(f"Compiling {job}{outlook}", flush=True)
    if products.has_kernel():
        _load_kernel(entry.parent)
    ensure(entry, partial(_build, partial(_compile, graph, examples)))
    return runner_class(str(entry / LIBRARY), 1).run


@cache
def _load_kernel(folder: Path) -> ctypes.CDLL:
    """Make the matrix product known to all libraries that this process loads from now on."""
    source = products.KERNEL_SOURCE.read_bytes()
    entry = folder / _key(source)
    ensure(entry, partial(_build, partial(_compile_kernel, source)))
    return ctypes.CDLL(str(entry / LIBRARY), mode=ctypes.RTLD_GLOBAL)


def _cache_key(graph: fx.GraphModule, examples: list[th.Tensor]) -> str:
    """A graph's library uses a fixed number of threads."""
    layouts = [(example.shape, example.stride(), example.dtype) for example in examples]
    modes = th.get_num_threads(), th.get_default_dtype(), th.are_deterministic_algorithms_enabled()
    return _key(graph.code, layouts, modes, *products.C_FUNCTIONS.values())


def _key(*contents: object) -> str:
    """A hash of all that a library depends on. It uses every instruction of this CPU."""
    with _pinned_options():
        settings = sorted(th._inductor.config.save_config_portable(ignore_private_configs=False).items())
    variables = sorted(item for item in os.environ.items() if BUILD_VARIABLES.fullmatch(item[0]))
    capabilities = sorted(th.cpu.get_capabilities().items()) if hasattr(th.cpu, "get_capabilities") else platform.node()
    machine = capabilities, th.backends.cpu.get_cpu_capability(), platform.libc_ver(), platform.mac_ver()
    pytorch = th.__version__, th.version.git_version, th.__config__.show()
    return checksum(ascii((CACHE_VERSION, contents, settings, variables, compiler_version(), machine, pytorch)).encode())


def _pinned_options() -> AbstractContextManager[Any]:
    from torch._inductor import config, list_options

    known = list_options()
    return config.patch({name: value for name, value in OPTIONS.items() if name in known})


def _build(compile_to: Callable[[Path], None], scratch: Path) -> list[Path]:
    """Inductor builds and loads further code, such as its probes of the CPU. All of that stays in the private folder."""
    library = scratch / LIBRARY
    with _environment({VARIABLE: str(scratch), "TMPDIR": str(scratch)}), _pinned_options(), _quoted_paths(scratch):
        _despite_signals(partial(compile_to, library))
    # This lists the operators that the library calls through PyTorch's dispatcher. The loader looks for it by this name.
    return [library, *[operators.rename(library.with_suffix(".json")) for operators in scratch.glob("*.wrapper.json")]]


def _compile(graph: fx.GraphModule, examples: list[th.Tensor], library: Path) -> None:
    with th._inductor.config.patch({"aot_inductor.custom_ops_to_c_shims": products.C_FUNCTIONS}):
        th._inductor.aot_compile(deepcopy(graph), tuple(examples), options={"aot_inductor.output_path": str(library)})


def _compile_kernel(source: bytes, library: Path) -> None:
    from torch._inductor.cpp_builder import CppBuilder, CppTorchOptions
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    source_file = library.with_suffix(".cpp")
    source_file.write_bytes(source)
    CppBuilder(library.stem, str(source_file), CppTorchOptions(vec_isa=pick_vec_isa()), str(library.parent)).build()


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    former = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(former)


def _quoted_paths(scratch: Path) -> AbstractContextManager[Any]:
    """Inductor joins the compiler's arguments into a line, quoting only some, and then splits that as a shell would."""
    from unittest.mock import patch

    from torch._inductor.cpp_builder import CppBuilder, get_cpp_compiler

    places = scratch, Path(th.__file__).parent, sysconfig.get_config_var("LIBDIR"), sys.base_prefix, get_cpp_compiler()
    fragile = sorted((path for path in map(str, places) if re.search(r"[\s'\"\\]", path)), key=len, reverse=True)
    if not fragile:
        return nullcontext()
    unquoted, command_line = re.compile(f"(?<!['\"])({'|'.join(map(re.escape, fragile))})"), CppBuilder.get_command_line
    return patch.object(
        CppBuilder, "get_command_line", lambda self: unquoted.sub(lambda path: shlex.quote(path[0]), command_line(self))
    )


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
            command = failed_command(error)
            if command is None or -command.returncode not in (signal.SIGINT, signal.SIGTERM):
                raise


def report_failure(error: Exception, job: str, is_forced: bool) -> None:
    """Raise under ``compile=True``, and otherwise warn that ``job`` goes on uncompiled."""
    if is_forced:
        raise CompilationError(f"compile=True, but {_reason(error)}. With compile=False, nothing is compiled.") from error
    warnings.warn(
        f"{job} goes on uncompiled, because {_reason(error)}. With compile=False, compiling is not tried.",
        stacklevel=2,
    )


def failed_command(error: BaseException | None) -> subprocess.CalledProcessError | None:
    """The failure of the C++ compiler that led to the error, if one did."""
    while error is not None and not isinstance(error, subprocess.CalledProcessError):
        error = error.__cause__ or error.__context__
    return error


def _reason(error: Exception) -> str:
    if isinstance(error, CompilationError):
        return str(error)
    if command := failed_command(error):
        lines = (command.output or b"").decode(errors="replace").splitlines()
        complaints = [line for line in lines if "error" in line.lower() and not line.startswith("collect2")]
        said = "; ".join(complaints[:1] or lines[-3:]) or f"exit status {command.returncode}"
        return f"the C++ compiler failed ({said})"
    first_line = str(error).strip().partition("\n")[0]
    summary = f"{type(error).__name__}: {first_line}"
    if isinstance(error, ImportError | AttributeError | TypeError):
        return f"compiling failed ({summary}). It relies on internals of PyTorch, which may differ in {th.__version__}"
    return f"compiling failed ({summary})"
