"""
The fast path: everything that trades plainness for speed, and every use of a private PyTorch operator.

Dense layers take it only inside ``dense_path``, which training enters. Elsewhere they run as ordinary modules.
"""

from sb3_maxent.networks.fast.bookkeeping import lerp_all, make_optimizer, minimize, set_mode, step, trained_weights
from sb3_maxent.networks.fast.products import supports_bf16
from sb3_maxent.networks.fast.stack import Layout, active_dtype, dense_path, run_stacks
from sb3_maxent.networks.fast.threads import suitable_threads

__all__ = [
    "Layout",
    "active_dtype",
    "dense_path",
    "lerp_all",
    "make_optimizer",
    "minimize",
    "run_stacks",
    "set_mode",
    "step",
    "suitable_threads",
    "supports_bf16",
    "trained_weights",
]
