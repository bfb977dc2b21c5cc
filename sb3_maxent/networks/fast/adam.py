from typing import Any
import torch as th


def make_optimizer(optimizer_class: Any, parameters: Any, **kwargs: Any) -> th.optim.Optimizer:
    if optimizer_class is th.optim.Adam:
        kwargs = {"fused": True, **kwargs}
    return optimizer_class(parameters, **kwargs)
