"""What the baselines add to SB3's base class: named errors for bad arguments and for divergence."""

from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_maxent.acting.statistics import check_as_in_training
from sb3_maxent.checks import check_choice, check_known, flag_or_auto, inherited_arguments, named_arguments
from sb3_maxent.evaluations import begins_evaluation, played_env
from sb3_maxent.masks import WITHOUT_MASKS, has_masks

DEFAULT_TIMESTEPS = 100_000


class Baseline(BaseAlgorithm):
    """The base class of ``CEM`` and ``KLPenaltyPPO``."""

    # The constructor's argument. This value stands for it in files from before it existed.
    action_masking: bool | str = False

    @classmethod
    def argument_names(cls) -> list[str]:
        """Every argument that the constructor takes."""
        return inherited_arguments(cls, Baseline)

    def _check_call(self, env: Any, builds_now: bool, unknown: dict[str, Any]) -> None:
        check_known(type(self).__name__, unknown, self.argument_names())
        if env is None and builds_now:
            raise ValueError("env is None. Pass an environment or its id, or use load to open a saved model without one.")

    def _build(self, action_masking: bool | str) -> None:
        self.action_masking = action_masking
        self._check_masks(self.env)
        self._setup_model()

    def _check_masks(self, env: GymEnv | None) -> None:
        """These policies cannot obey masks, so an env that has some is refused, unless they are to be ignored."""
        choice = flag_or_auto("action_masking", self.action_masking)
        if choice is True or (choice and env is not None and has_masks(env)):
            raise ValueError(f"{type(self).__name__} cannot obey action masks. SAC and SQL can. {WITHOUT_MASKS}")

    def predict(self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False) -> Any:
        if episode_start is not None and np.all(episode_start):
            self._check_masks(env := played_env(observation))
            if begins_evaluation(observation):
                check_as_in_training(env, self._vec_normalize_env, is_raw=False)  # type: ignore[arg-type]
        return super().predict(observation, state, episode_start, deterministic)

    def _check_policy_kwargs(self) -> None:
        # A user's own class may take any keyword.
        if self.policy_class in self.policy_aliases.values():
            check_known(f"{type(self).__name__}'s policy", self.policy_kwargs, named_arguments(self.policy_class.__init__))

    def _get_policy_from_name(self, policy_name: str) -> type[BasePolicy]:
        return self.policy_aliases[check_choice("policy", policy_name, self.policy_aliases)]

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        if self.env is None:
            raise ValueError("The model has no environment. Pass env to load, or call set_env, before learn.")
        self._check_masks(self.env)
        return super()._setup_learn(*args, **kwargs)
