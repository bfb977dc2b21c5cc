"""The names that the Zoo's ``--algo`` gains. Each needs a line here and the file ``hyperparams/NAME.yml``."""

from pathlib import Path

from sb3_maxent import CEM, CQL, DIAYN, SAC, SQIL, SQL, VDS, HierarchicalSAC, KLPenaltyPPO, ValueSAC
from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.baselines.base import Baseline
from sb3_maxent.zoo import search_spaces as spaces

Algorithm = type[MaxEntAlgorithm] | type[Baseline]

_TABLE: dict[str, tuple[Algorithm, spaces.SearchSpace]] = {
    "sql": (SQL, spaces.SQL),
    "sql_paper": (SQL, spaces.SQL_PAPER),
    "sac_maxent": (SAC, spaces.SAC),
    "sac_value": (ValueSAC, spaces.VALUE_SAC),
    "sac_gmm": (SAC, spaces.SAC_GMM),
    "sac_lsp": (SAC, spaces.SAC_LSP),
    "sac_lstm": (SAC, spaces.SAC_LSTM),
    "sql_lstm": (SQL, spaces.SQL_LSTM),
    "droq": (SAC, spaces.DROQ),
    "xqc": (SAC, spaces.XQC),
    "flashsac": (SAC, spaces.FLASHSAC),
    "drq": (SAC, spaces.DRQ),
    "soft_rainbow": (SQL, spaces.SOFT_RAINBOW),
    "sac_parallel": (SAC, spaces.SAC),
    "rlpd": (SAC, spaces.SAC),
    "cql": (CQL, spaces.CQL),
    "sqil": (SQIL, spaces.SQIL),
    "sac_hierarchy": (HierarchicalSAC, spaces.SAC_HIERARCHY),
    "diayn": (DIAYN, spaces.DIAYN),
    "vds": (VDS, spaces.VDS),
    "cem": (CEM, spaces.CEM),
    "ppo_kl": (KLPenaltyPPO, spaces.PPO_KL),
}

ZOO_ALGOS = {name: algorithm for name, (algorithm, _) in _TABLE.items()}
SEARCH_SPACES = {name: space for name, (_, space) in _TABLE.items()}
NEED_DATASET = ("rlpd", "cql", "sqil")
# The names whose entries are only tuning, which may give way. The other entries' values make their algorithm.
TUNED_NAMES = ("sql", "sac_maxent")


def hyperparams_file(name: str) -> Path:
    """Return the YAML file that ``--algo name`` reads by default."""
    package = Path(__file__).parents[1]
    # A wheel has the folder inside the package, and a clone has it alongside.
    home = package if (package / "hyperparams").is_dir() else package.parent
    return home / "hyperparams" / f"{name}.yml"
