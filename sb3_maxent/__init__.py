"""Maximum-entropy reinforcement learning for Stable-Baselines3."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sb3_maxent import envs  # noqa: F401 (registers the environments)
from sb3_maxent.errors import NonFiniteError

if TYPE_CHECKING:
    from sb3_maxent.algorithms.composition import compose
    from sb3_maxent.algorithms.cql import CQL
    from sb3_maxent.algorithms.diayn import DIAYN
    from sb3_maxent.algorithms.hierarchy import HierarchicalSAC
    from sb3_maxent.algorithms.sac import SAC
    from sb3_maxent.algorithms.sqil import SQIL
    from sb3_maxent.algorithms.sql import SQL
    from sb3_maxent.algorithms.value_sac import ValueSAC
    from sb3_maxent.algorithms.vds import VDS
    from sb3_maxent.baselines.cem import CEM
    from sb3_maxent.baselines.kl_penalty_ppo import KLPenaltyPPO
    from sb3_maxent.policies import GMMPolicy, LatentSpacePolicy
    from sb3_maxent.zoo.presets import from_preset as from_preset

__version__ = (Path(__file__).parent / "version.txt").read_text().strip()
# `from_preset` is left out, or `import *` would load the Zoo.
__all__ = [
    "CEM",
    "CQL",
    "DIAYN",
    "SAC",
    "SQIL",
    "SQL",
    "VDS",
    "GMMPolicy",
    "HierarchicalSAC",
    "KLPenaltyPPO",
    "LatentSpacePolicy",
    "NonFiniteError",
    "ValueSAC",
    "compose",
]

# These load on first use, so that the command line can answer without importing PyTorch.
_MODULES = {
    "SAC": "algorithms.sac",
    "SQL": "algorithms.sql",
    "CQL": "algorithms.cql",
    "SQIL": "algorithms.sqil",
    "ValueSAC": "algorithms.value_sac",
    "HierarchicalSAC": "algorithms.hierarchy",
    "DIAYN": "algorithms.diayn",
    "VDS": "algorithms.vds",
    "compose": "algorithms.composition",
    "from_preset": "zoo.presets",
    "CEM": "baselines.cem",
    "KLPenaltyPPO": "baselines.kl_penalty_ppo",
    "GMMPolicy": "policies",
    "LatentSpacePolicy": "policies",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
