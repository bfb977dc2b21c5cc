"""What actors share whose policy depends on the temperature."""

from typing import TYPE_CHECKING, Any

import torch as th

from sb3_maxent.networks.actors.base import Actor

if TYPE_CHECKING:
    from sb3_maxent.learning.temperature import Temperature


class TemperedActor(Actor):
    """An actor that stands for exp(Q / α) itself, and so needs α to act."""

    #: The owner of α in the model that this actor belongs to. An actor that was loaded alone has none.
    temperature: "Temperature | None" = None
    #: α as it is saved with the weights, so that such an actor predicts the same
    ent_coef: th.Tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_buffer("ent_coef", th.ones(()))

    def current_ent_coef(self) -> th.Tensor:
        return self.ent_coef if self.temperature is None else self.temperature().to(self.ent_coef.device)

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        if self.temperature is not None:
            self.ent_coef.copy_(self.temperature())
        super()._save_to_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        if self.temperature is not None and f"{prefix}ent_coef" in state_dict:
            self.temperature.continue_from(self.ent_coef)
