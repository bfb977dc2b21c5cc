"""
The recipe's choices after construction. Users have not asked for them, so they give way to whatever is assigned later.

The scale of rewards is the unit of the critics and of α. It moves with the weights, and a fixed α is converted to it.
"""

import math
import warnings
from typing import Any

from sb3_maxent.algorithms.shell import Shell
from sb3_maxent.learning.temperature import parse_ent_coef


class Choices(Shell):
    """Keeps ``chosen``, and the attributes that it names, in step with the rest of the model."""

    #: The values that the recipe gave to the settings that were left open
    chosen: dict[str, Any] = {}  # noqa: RUF012 (never written to)
    # What the policy was last told about the scale.
    _shared_scale: tuple[Any, ...] | None = None

    def is_chosen(self, name: str) -> bool:
        """Whether a setting still has the value that the recipe gave it."""
        return name in self.chosen and getattr(self, name) == self.chosen[name]

    def _choose(self, name: str, value: Any) -> None:
        self.chosen = self.chosen | {name: value}
        setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        is_change = name in ("recipe", "reward_scale") and "_temperature" in vars(self) and value != getattr(self, name)
        if is_change and name == "recipe":
            raise ValueError("The recipe is followed when a model is built. Pass recipe to the constructor.")
        super().__setattr__(name, value)
        if is_change and "reward_scale" in self.chosen and not parse_ent_coef(self.ent_coef)[1]:
            self.ent_coef = self.ent_coef

    def _check_assignments(self) -> None:
        self._drop_n_steps()
        super()._check_assignments()

    def _drop_n_steps(self) -> None:
        """As in the recipe, a fixed temperature or a buffer of the user's needs returns of one step."""
        if self.is_chosen("n_steps") and self.n_steps > 1:
            has_own_buffer = self._replay.has_assigned_buffer and getattr(self.replay_buffer, "n_steps", 1) != self.n_steps
            if has_own_buffer or self.replay_buffer_class is not None or not self._temperature.is_learned:
                self._choose("n_steps", 1)

    # The scale of rewards

    @property
    def _chosen_factor(self) -> float:
        """The factor that takes a fixed α to the critics' units. Under a scale of the user's, it is in those already."""
        return self._replay.reward_factor if self.is_chosen("reward_scale") else 1.0

    def _as_fixed_temperature(self, ent_coef: float) -> float:
        """The recipe's scale then stays where it is. Networks that have yet to learn can do without one."""
        self._share_scale()
        if self.is_chosen("reward_scale") and self._replay.has_auto_scale:
            is_borrowed = self.num_timesteps == 0 and self._replay.return_scale.largest > 0
            self._choose("reward_scale", self._replay.reward_factor if self._is_trained or is_borrowed else 1.0)
        return ent_coef * self._chosen_factor

    def _share_temperature(self) -> None:
        self._share_scale()
        super()._share_temperature()

    def _share_scale(self) -> None:
        """Tell the policy the scale, which it hands on with its weights. If it has got other weights since, take theirs."""
        theirs, replay = getattr(self.policy, "critic_scale", None), self._replay
        if theirs not in (None, self._shared_scale) and self._overridden is None:
            self._take_over_scale(*theirs)
        own = self.reward_scale, *(replay.return_scale.statistics if replay.has_auto_scale else ())
        vars(self)["_shared_scale"] = vars(self.policy)["critic_scale"] = own

    def _take_over_scale(self, scale: float | str, *statistics: float) -> None:
        """Read borrowed critics in the units that they have learned in, unless the user has chosen this model's."""
        replay = self._replay
        if statistics:
            replay.return_scale.statistics = statistics
        factor = replay.factor_under(scale)
        if self.is_chosen("reward_scale"):
            self._choose("reward_scale", scale if self._temperature.is_learned else factor)
        elif not math.isclose(factor, replay.reward_factor):
            warnings.warn(
                f"The critics were learned at reward_scale={factor:.4g}, but this model keeps its own. Their values are off "
                "until they have learned again. Assign model.reward_scale to change that.",
                stacklevel=2,
            )
