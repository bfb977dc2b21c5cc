"""The temperature: fixed, or learned so that the policy's entropy meets a target (Haarnoja et al., 2018b, section 5)."""

import math
from contextlib import suppress

import torch as th

from sb3_maxent.checks import auto_number, check_number
from sb3_maxent.learning.batch import Loss, Number
from sb3_maxent.networks.optimizers import make_optimizer
from sb3_maxent.spaces import ActionCodec, BoxCodec

# The default target for discrete actions, as a share of the uniform policy's entropy.
DISCRETE_ENTROPY_SHARE = 0.3


class Temperature:
    """
    The one owner of α. The Learner, a Boltzmann actor and the model's attributes of the same names all read it here.

    :param ent_coef: A number, ``"auto"`` to learn it, or ``"auto_0.1"`` to learn it from that start
    :param device: PyTorch device
    :param learning_rate: The rate of its optimizer, if it is learned
    """

    def __init__(self, ent_coef: str | float, device: th.device, learning_rate: float = 0.0) -> None:
        self.ent_coef_tensor: th.Tensor | None = None
        self.log_ent_coef: th.Tensor | None = None
        self.ent_coef_optimizer: th.optim.Optimizer | None = None
        self.start(*parse_ent_coef(ent_coef), device, learning_rate)

    def start(self, value: float, is_learned: bool, device: th.device, learning_rate: float) -> None:
        """Begin anew from this value."""
        if is_learned:
            self.log_ent_coef = th.full((1,), math.log(value), device=device, requires_grad=True)
            self.ent_coef_optimizer = make_optimizer(th.optim.Adam, [self.log_ent_coef], lr=learning_rate)
            self.ent_coef_tensor = None
        else:
            self.ent_coef_tensor, self.log_ent_coef, self.ent_coef_optimizer = th.tensor(value, device=device), None, None

    @property
    def is_learned(self) -> bool:
        return self.log_ent_coef is not None and self.ent_coef_optimizer is not None

    def __call__(self) -> th.Tensor:
        """α, as a scalar that carries no gradient."""
        if self.ent_coef_tensor is not None and not self.is_learned:
            return self.ent_coef_tensor.reshape(())
        assert self.log_ent_coef is not None
        return self.log_ent_coef.detach().exp().reshape(())

    def hold(self) -> None:
        """Before learning stops: keep α where it is, unless the user has assigned a value to keep."""
        if self.is_learned and (self.ent_coef_tensor is None or hasattr(self.ent_coef_tensor, "was_learned")):
            self.ent_coef_tensor = self()
            vars(self.ent_coef_tensor)["was_learned"] = True

    def continue_from(self, value: th.Tensor) -> None:
        """Take over another model's α, unless this one is fixed, and so a setting of this model."""
        # log(exp(x)) is not always x, so an equal value is left alone.
        if self.log_ent_coef is not None and self.is_learned and float(value) != float(self()):
            self.log_ent_coef.detach().copy_(value.log())

    def loss(self, entropy: th.Tensor, target_entropy: Number) -> Loss:
        """log α · (entropy - target), whose gradient does not fade as α shrinks. Only a learned temperature has one."""
        assert self.log_ent_coef is not None and self.ent_coef_optimizer is not None
        return Loss("ent_coef", self.ent_coef_optimizer, self.log_ent_coef.sum() * (entropy.detach() - target_entropy))


def has_start(ent_coef: str | float) -> bool:
    """Whether the setting names a value."""
    return str(ent_coef).strip().lower() != "auto"


def parse_ent_coef(ent_coef: str | float, name: str = "ent_coef") -> tuple[float, bool]:
    """The initial temperature, and whether it is learned."""
    text = str(ent_coef).strip().lower()
    is_learned = text == "auto" or text.startswith("auto_")
    with suppress(ValueError):
        return check_number("ent_coef", auto_number(text), low=0, ends="(]" if is_learned else "[]"), is_learned
    raise ValueError(f"{name} must be 'auto', 'auto_0.1' with a positive start, or a number in [0, inf), not {ent_coef!r}.")


def parse_target_entropy(target_entropy: str | float, codec: ActionCodec, name: str = "target_entropy") -> float:
    """The target in nats. One that no policy can reach would drive the temperature to zero or to infinity."""
    codec = codec.continuous or codec
    is_continuous = isinstance(codec, BoxCodec)
    if str(target_entropy).lower() == "auto":
        return -float(codec.dim) if is_continuous else DISCRETE_ENTROPY_SHARE * codec.max_entropy
    with suppress(ValueError, TypeError):
        target_entropy = float(target_entropy)
    low = -math.inf if is_continuous else 0
    return check_number(f"{name}, unless 'auto',", target_entropy, low, codec.max_entropy, ends="()")
