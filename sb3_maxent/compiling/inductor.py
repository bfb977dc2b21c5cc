"""
Build a traced graph into a shared library with PyTorch's Inductor.

Inductor compiles ahead of time here, so loading a cached library does not even import the compiler.
"""

import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import torch as th
from torch import fx

from sb3_maxent.compiling import products
from sb3_maxent.compiling.cache import VARIABLE, cache_folder, ensure, is_intact
from sb3_maxent.compiling.cuda import CudaGraph
from sb3_maxent.compiling.timing import announced
from sb3_maxent.compiling.tracing import Library
from sb3_maxent.errors import CompilationError
from sb3_maxent.saving.files import checksum, file_checksum

OPTIONS = {
    # Noise that stayed in the graph comes from PyTorch's generator, which checkpoints hold.
    "fallback_random": True,
    # Inductor keeps precompiled headers in the shared temporary folder, whichever cache it is given.
    "aot_inductor.precompile_headers": False,
    "cpp_cache_precompile_headers": False,
    # No key could cover passes that the user wrote for other graphs.
    **{f"{stage}_custom_{time}_pass": None for stage in ("joint", "post_grad") for time in ("pre", "post")},
    **dict.fromkeys(["pre_grad_custom_pass", "_pre_fusion_custom_pass", "_post_fusion_custom_pass"]),
    # The wrapper makes and frees some hundred tensors in each update.
    "aot_inductor.compile_wrapper_opt_level": "O1",
    # The others only shorten the compilation.
    "size_asserts": False,
    "compile_threads": 1,
    "pattern_matcher": False,
    "cpp.vec_isa_ok": True,
    "aot_inductor.enable_line_tables": False,
}
# The environment variables that Inductor, GCC and Clang read as they build.
BUILD_VARIABLES = re.compile(
    r"TORCHINDUCTOR_(?!CACHE_DIR|COMPILE_THREADS)\w+|ATEN_CPU_CAPABILITY|OMP_PREFIX|CPATH|CPLUS_INCLUDE_PATH|LIBRARY_PATH"
    r"|COMPILER_PATH|GCC_EXEC_PREFIX|LD_RUN_PATH|CCC_OVERRIDE_OPTIONS|SDKROOT|MACOSX_DEPLOYMENT_TARGET"
)
# Raise this when an entry of the cache must hold something else for the same graph, as after a change to `in_blocks`.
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


def load_library(graph: fx.GraphModule, examples: list[th.Tensor], job: str = "the update") -> Library:
    """
    Load the graph's library, and build it first unless the cache has it. On a GPU, that is a CUDA graph.

    :param graph: The graph
    :param examples: Inputs with the layout that all later ones must have: the library does not check that
    :param job: What the graph does, to say what the wait is for
    """
    if any(example.is_cuda for example in examples):
        return CudaGraph(graph, examples)
    runner_class = th._C._aoti.AOTIModelContainerRunnerCpu  # type: ignore[attr-defined]
    if not is_intact(entry := cache_entry(graph, examples)):
        with announced(f"Compiling {job}. This can take half a minute, once."):
            build_library(entry, graph, examples)
    return runner_class(str(entry / LIBRARY), 1).run


def build_library(entry: Path, graph: fx.GraphModule, examples: list[th.Tensor]) -> None:
    """Make that entry of the cache, unless another process does."""
    ensure(entry, partial(_build, partial(_compile, graph, examples)))


def cache_entry(graph: fx.GraphModule, examples: list[th.Tensor]) -> Path:
    return cache_folder() / _cache_key(graph, examples)


def layouts(examples: list[th.Tensor]) -> list[tuple[Any, ...]]:
    return [(example.shape, example.stride(), example.dtype) for example in examples]


def modes() -> tuple[int, th.dtype, bool]:
    """PyTorch's switches that go into a library. It uses a fixed number of threads."""
    return th.get_num_threads(), th.get_default_dtype(), th.are_deterministic_algorithms_enabled()


def _cache_key(graph: fx.GraphModule, examples: list[th.Tensor]) -> str:
    return _key(graph.code, layouts(examples), modes(), *products.C_FUNCTIONS.values())


def _key(*contents: object) -> str:
    """A hash of all that a library depends on. It uses every instruction of this CPU."""
    with pinned_options():
        settings = sorted(th._inductor.config.save_config_portable(ignore_private_configs=False).items())
    variables = sorted(item for item in os.environ.items() if BUILD_VARIABLES.fullmatch(item[0]))
    capabilities = sorted(th.cpu.get_capabilities().items()) if hasattr(th.cpu, "get_capabilities") else platform.node()
    machine = capabilities, th.backends.cpu.get_cpu_capability(), platform.libc_ver(), platform.mac_ver()
    pytorch = th.__version__, th.version.git_version, th.__config__.show()
    return checksum(ascii((CACHE_VERSION, contents, settings, variables, compiler_version(), machine, pytorch)).encode())


def pinned_options() -> AbstractContextManager[Any]:
    from torch._inductor import config, list_options

    known = list_options()
    return config.patch({name: value for name, value in OPTIONS.items() if name in known})


def _build(compile_to: Callable[[Path], None], scratch: Path) -> list[Path]:
    """Inductor builds and loads further code, such as its probes of the CPU. All of that stays in the private folder."""
    library = scratch / LIBRARY
    tempfile.gettempdir()  # Its first answer stays for good, so that must not be the scratch folder.
    with _environment({VARIABLE: str(scratch), "TMPDIR": str(scratch)}), pinned_options(), _quoted_paths(scratch):
        _despite_signals(partial(compile_to, library))
    # This lists the operators that the library calls through PyTorch's dispatcher. The loader looks for it by this name.
    return [library, *[operators.rename(library.with_suffix(".json")) for operators in scratch.glob("*.wrapper.json")]]


def _compile(graph: fx.GraphModule, examples: list[th.Tensor], library: Path) -> None:
    from unittest.mock import patch

    from torch._inductor.decomposition import decompositions

    blocks = patch.dict(decompositions, {products.BLOCKED_PRODUCT: products.in_blocks})
    # Inductor writes into its own `metadata`, which would change the keys of all later graphs.
    options = {"aot_inductor.custom_ops_to_c_shims": products.C_FUNCTIONS, "aot_inductor.metadata": {}}
    with th._inductor.config.patch(options), blocks, _without_input_checks():
        th._inductor.aot_compile(deepcopy(graph), tuple(examples), options={"aot_inductor.output_path": str(library)})


def _without_input_checks() -> AbstractContextManager[Any]:
    """Inductor writes a check for each input, which only its own debugging runs. They are two thirds of the wrapper's code."""
    from unittest.mock import patch

    from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu
    from torch._inductor.virtualized import V

    write_checks = CppWrapperCpu.generate_input_output_runtime_checks

    def write_none(wrapper: Any) -> None:
        with patch.object(V.graph, "graph_inputs", {}):
            write_checks(wrapper)

    return patch.object(CppWrapperCpu, "generate_input_output_runtime_checks", write_none)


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
