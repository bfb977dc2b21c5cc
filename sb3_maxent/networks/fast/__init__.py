"""The fast path of dense layers. It is active only inside ``dense_path``, which training enters; elsewhere layers run as usual."""

from sb3_maxent.networks.fast.adam import make_optimizer
from sb3_maxent.networks.fast.products import supports_bf16
from sb3_maxent.networks.fast.stack import active_dtype, dense_path, run_stacks

__all__ = ["active_dtype", "dense_path", "make_optimizer", "run_stacks", "supports_bf16"]
