"""
The recipe's choices after construction. Users have not asked for them, so they give way to whatever is assigned later.

The scale of rewards is the unit of the critics and of α. It moves with the weights, and a fixed α is converted to it.
"""

import math
import warnings
from typing import Any

from sb3_maxent.algorithms.shell import Shell
from sb3_maxent.learning.temperature import parse_ent_coef
from sb3_maxent.networks.critics import CategoricalCritic

# The steps whose entropy bonuses count where there is hardly any discount
LONGEST_HORIZON = 1000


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
        if is_change:
            self._check_fits_atoms(value)
        super().__setattr__(name, value)
        if name in ("ent_coef_tensor", "ent_coef_optimizer") and "_temperature" in vars(self) and self._is_fixed_on_atoms:
            vars(self)["ent_coef"] = float(self._temperature()) / self._replay.reward_factor
        if is_change and "reward_scale" in self.chosen and not parse_ent_coef(self.ent_coef)[1]:
            self.ent_coef = self.ent_coef

    def _check_fits_atoms(self, reward_scale: Any) -> None:
        fitting = self.chosen.get("reward_scale", "auto")
        if "policy_kwargs.n_atoms" in self.chosen and str(reward_scale).lower() != str(fitting):
            raise ValueError(
                "The recipe gave this model categorical critics, which would clip the values under another reward_scale. "
                "Pass reward_scale to the constructor, or build the model with policy_kwargs=dict(n_atoms=None)."
            )

    def _check_assignments(self) -> None:
        self._give_way()
        super()._check_assignments()

    def _give_way(self) -> None:
        """As in the recipe, a fixed temperature or a buffer of the user's needs returns of one step, and uniform draws."""
        replay, is_plain = self._replay, self.replay_buffer_class is not None or not self._temperature.is_learned
        if self.is_chosen("n_steps") and self.n_steps > 1:
            has_own_buffer = replay.has_assigned_buffer and getattr(replay.buffer, "n_steps", 1) != self.n_steps
            if is_plain or has_own_buffer:
                self._choose("n_steps", 1)
        if self.is_chosen("recency") and self.chosen["recency"] and (is_plain or replay.has_own_draws):
            self._choose("recency", 0.0)

    # The scale of rewards

    @property
    def _chosen_factor(self) -> float:
        """The factor that takes a fixed α to the critics' units. Under a scale of the user's, it is in those already."""
        return self._replay.reward_factor if self.is_chosen("reward_scale") else 1.0

    @property
    def _has_atoms(self) -> bool:
        """Categorical critics hold values of order one, so their scale must go on following the returns."""
        return isinstance(self.critic, CategoricalCritic)

    @property
    def _has_chosen_auto_scale(self) -> bool:
        return self._replay.has_auto_scale and self.is_chosen("reward_scale")

    @property
    def _is_fixed_on_atoms(self) -> bool:
        return not self._temperature.is_learned and self._has_chosen_auto_scale and self._has_atoms

    def _as_fixed_temperature(self, ent_coef: float) -> float:
        """Other critics then keep the recipe's scale where it is, or do without one if they have yet to learn."""
        self._share_scale()
        if self._has_chosen_auto_scale and not self._has_atoms:
            is_borrowed = self.num_timesteps == 0 and self._replay.return_scale.largest > 0
            self._choose("reward_scale", self._replay.reward_factor if self._is_trained or is_borrowed else 1.0)
        return ent_coef * self._chosen_factor

    @property
    def _converts_temperature(self) -> bool:
        return self._is_fixed_on_atoms and not parse_ent_coef(self.ent_coef)[1]

    def _follow_scale(self) -> None:
        """Keep a fixed α in the user's units while the scale moves."""
        if self._converts_temperature:
            self._temperature().fill_(float(self.ent_coef) * self._replay.reward_factor)

    def _make_room_for_entropy(self) -> None:
        """Before updates: a fixed α's bonuses must fit on the atoms. A learned one's are centered, and need no room."""
        if self._temperature.is_learned:
            self._replay.return_scale.bonus = 0.0
        elif self._converts_temperature:
            entropy = max(self.policy.codec.max_entropy, abs(float(self.target_entropy)))
            self._replay.return_scale.bonus = float(self.ent_coef) * entropy / max(1 - self.gamma, 1 / LONGEST_HORIZON)
            self._follow_scale()

    def _share_temperature(self) -> None:
        self._share_scale()
        super()._share_temperature()

    def _share_scale(self) -> None:
        """Tell the policy the scale, which it hands on with its weights. If it has got other weights since, take theirs."""
        theirs, replay = getattr(self.policy, "critic_scale", None), self._replay
        if theirs not in (None, self._shared_scale) and self._overridden is None:
            self._take_over_scale(*theirs)
        self._follow_scale()
        own = self.reward_scale, *(replay.return_scale.statistics if replay.has_auto_scale else ())
        vars(self)["_shared_scale"] = vars(self.policy)["critic_scale"] = own

    def _take_over_scale(self, scale: float | str, *statistics: float) -> None:
        """Read borrowed critics in the units that they have learned in, unless the user has chosen this model's."""
        replay = self._replay
        if statistics:
            replay.return_scale.statistics = statistics
        factor = replay.factor_under(scale)
        if self.is_chosen("reward_scale"):
            self._choose("reward_scale", scale if self._temperature.is_learned or self._has_atoms else factor)
        elif not math.isclose(factor, replay.reward_factor):
            warnings.warn(
                f"The critics were learned at reward_scale={factor:.4g}, but this model keeps its own. Their values are off "
                "until they have learned again. Assign model.reward_scale to change that.",
                stacklevel=2,
            )
