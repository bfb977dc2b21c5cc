"""Say why compiling failed, and go on without it unless it was demanded."""

import subprocess
import warnings

import torch as th

from sb3_maxent.errors import CompilationError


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
