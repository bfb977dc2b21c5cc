"""The temperature: fixed, or learned so that the policy's entropy meets a target (Haarnoja et al., 2018b, section 5)."""

import math
from contextlib import suppress

import torch as th
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_maxent.checks import check_number
from sb3_maxent.networks import fast
from sb3_maxent.networks.actors import Actor, BoltzmannActor
from sb3_maxent.spaces import ActionCodec, BoxCodec

# The default target for discrete actions, as a share of the uniform policy's entropy.
DISCRETE_ENTROPY_SHARE = 0.3


class TemperedAlgorithm(OffPolicyAlgorithm):
    """Holds the temperature in the attributes that SB3's SAC has."""

    actor: Actor
    ent_coef: str | float
    target_entropy: str | float
    log_ent_coef: th.Tensor | None = None
    ent_coef_optimizer: th.optim.Optimizer | None = None

    def _setup_temperature(self, codec: ActionCodec) -> None:
        initial, is_learned = parse_ent_coef(self.ent_coef)
        self.target_entropy = parse_target_entropy(self.target_entropy, codec)
        if is_learned:
            self.log_ent_coef = th.full((1,), math.log(initial), device=self.device, requires_grad=True)
            self.ent_coef_optimizer = fast.make_optimizer(th.optim.Adam, [self.log_ent_coef], lr=self.lr_schedule(1))
        else:
            self.log_ent_coef = self.ent_coef_optimizer = None
            self.ent_coef_tensor = th.tensor(initial, device=self.device)
        self._share_temperature()

    def _share_temperature(self) -> None:
        """Call after every change: a Boltzmann actor keeps a copy."""
        if isinstance(self.actor, BoltzmannActor):
            self.actor.ent_coef.copy_(self._temperature())

    def _temperature(self) -> th.Tensor:
        """A scalar that carries no gradient."""
        return self.ent_coef_tensor if self.log_ent_coef is None else self.log_ent_coef.detach().exp()[0]

    def _update_temperature(self, entropy: th.Tensor) -> dict[str, th.Tensor]:
        """One step on the loss log(ent_coef) · (entropy - target), whose gradient does not fade as ent_coef shrinks."""
        if self.log_ent_coef is None or self.ent_coef_optimizer is None:
            return {}
        excess = entropy - float(self.target_entropy)
        loss = self.log_ent_coef.detach()[0] * excess
        fast.step(self.ent_coef_optimizer, [excess.unsqueeze(0)])
        self._share_temperature()
        return {"ent_coef_loss": loss}


def parse_ent_coef(ent_coef: str | float) -> tuple[float, bool]:
    """The initial temperature, and whether it is learned."""
    text = str(ent_coef).strip().lower()
    is_learned = text == "auto" or text.startswith("auto_")
    with suppress(ValueError):
        initial = 1.0 if text == "auto" else float(text.removeprefix("auto_"))
        return check_number("ent_coef", initial, low=0, ends="(]" if is_learned else "[]"), is_learned
    raise ValueError(f"ent_coef must be 'auto', 'auto_0.1' with a positive start, or a number in [0, inf), not {ent_coef!r}.")


def parse_target_entropy(target_entropy: str | float, codec: ActionCodec) -> float:
    """The target in nats. One that no policy can reach would drive the temperature to zero or to infinity."""
    is_continuous = isinstance(codec, BoxCodec)
    if str(target_entropy).lower() == "auto":
        return -float(codec.dim) if is_continuous else DISCRETE_ENTROPY_SHARE * codec.max_entropy
    with suppress(ValueError, TypeError):
        target_entropy = float(target_entropy)
    low = -math.inf if is_continuous else 0
    return check_number("target_entropy, unless 'auto',", target_entropy, low, codec.max_entropy, ends="()")
