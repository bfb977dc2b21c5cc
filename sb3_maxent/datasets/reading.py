"""What the readers of all formats share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sb3_maxent.buffers.checks import available_memory


@contextmanager
def refusing_damage(source: Any, kind: str) -> Iterator[None]:
    """Turn the many errors with which a library may meet a damaged file into one ``ValueError``."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"{source} cannot be read as {kind}, so it may be damaged ({error!r:.200}).") from error


def check_fits(source: Any, n_bytes: int) -> None:
    """Refuse data that is larger than the free memory, before any of it is read."""
    if n_bytes > (available := available_memory()):
        raise ValueError(
            f"The dataset {source} needs {n_bytes / 1e9:,.2f} GB of memory, but {available / 1e9:,.2f} GB are available. "
            "Use fewer steps or smaller observations."
        )
