"""Where a run stands: when a checkpoint can be taken, and what an error that ends ``learn`` has left of it."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_maxent.envs.vec_envs import call_on_env
from sb3_maxent.saving.checkpoints import Lineage
from sb3_maxent.saving.env_state import training_on
from sb3_maxent.saving.files import NO_SPACE
from sb3_maxent.saving.plain_data import non_finite_names, restore_random_state


@dataclass
class LearnCall:
    """
    What lasts for one call of ``learn``.

    Its *safe points* lie between an update and the next rollout, and at its end. Only there do the environment, the
    replay buffer and the networks describe the same moment: callbacks run before the step's transition is stored.
    """

    shows_progress: bool = False
    at_safe_point: bool = True
    stopped_by_callback: bool = False
    # How many transitions the rollout collected, once it is over.
    n_collected: int = 0
    # Whether it is updating on logged data alone, and the step at which the call ends.
    is_offline: bool = False
    last_step: int = 0
    # Whether the env is simulated, so that the steps since a checkpoint can be taken again.
    is_simulated: bool = False
    # Whether the loop runs none of the user's code but the env's and the schedules.
    is_closed: bool = False
    # For how many more steps of such a loop the model is taken to be as it was last checked.
    trusted_steps: int = 0
    at_next_safe_point: list[Callable[[], None]] = field(default_factory=list)
    at_every_safe_point: list[Callable[[], None]] = field(default_factory=list)
    after_failure: list[Callable[[], None]] = field(default_factory=list)
    on_exit: ExitStack = field(default_factory=ExitStack)

    def reach_safe_point(self) -> None:
        self.at_safe_point, self.n_collected = True, 0
        while self.at_next_safe_point:
            self.at_next_safe_point.pop(0)()
        # A callback that stops training cuts the step short, and a checkpoint of that would replace exact ones.
        if not (self.stopped_by_callback and self.is_simulated):
            for function in self.at_every_safe_point:
                function()

    def leaves_steps_to_save(self, error: BaseException) -> bool:
        """Tell whether the networks are whole after this error, and the last checkpoint would not lead here again."""
        in_callback = is_from_callback(error)
        may_be_updating = not (self.at_safe_point or in_callback) and (self.n_collected > 0 or self.is_offline)
        is_failure = isinstance(error, Exception) or (isinstance(error, SystemExit) and is_from_env(error))
        if not is_failure or may_be_updating or is_from_train(error):
            return False
        is_disk_full = isinstance(error, OSError) and error.errno in NO_SPACE
        return not self.is_simulated or (not is_disk_full and (is_from_env(error) or not in_callback))


@dataclass
class Run:
    """
    What a model knows of its run beyond what ``save`` keeps.

    :param call: The call of ``learn`` that is under way, if any
    :param lineage: The checkpoints that the model continues
    :param has_begun: Whether there has been a call of ``learn`` or ``learn_offline``
    :param has_failed: Whether the last call ended with an error that may have broken an env
    :param planned_timesteps: The original length of a run that was loaded, which schedules go on following
    :param random_state: The generators' state in the checkpoint that was loaded, until the next ``learn`` takes it up
    """

    call: LearnCall | None = None
    lineage: Lineage = field(default_factory=Lineage)
    has_begun: bool = False
    has_failed: bool = False
    planned_timesteps: int = 0
    random_state: dict[str, Any] | None = None

    @property
    def shows_progress(self) -> bool:
        """Whether a call of ``learn`` with a progress bar is under way."""
        return self.call is not None and self.call.shows_progress

    @property
    def is_offline(self) -> bool:
        """Whether a call is making updates on logged data alone."""
        return self.call is not None and self.call.is_offline

    @contextmanager
    def learning(self, collector: Any, shows_progress: bool) -> Iterator[None]:
        """Enclose one call of ``learn``, whose envs are those of this ``Collector``."""
        call = self.call = LearnCall(shows_progress)
        self.has_begun, self.has_failed = True, False
        with call.on_exit:
            call.on_exit.callback(setattr, self, "call", None)
            call.is_simulated = call.on_exit.enter_context(training_on(collector.env))
            # After an error in mid-step, or a callback that stops training, the env may be a step ahead of the last
            # observation. Dropping that makes whatever follows start a new episode.
            try:
                yield
                if call.stopped_by_callback:
                    collector.obs = None
                call.reach_safe_point()
            except BaseException as error:
                self.has_failed = call.leaves_steps_to_save(error) and (is_from_env(error) or not call.at_safe_point)
                if self.has_failed or not call.at_safe_point:
                    collector.obs = None
                if self.has_failed:
                    call.at_safe_point = True
                    for function in call.after_failure:
                        function()
                raise

    def resume_generators(self, action_space: gym.Space, device: th.device) -> None:
        """Set the generators once more as the checkpoint had them, since whatever ran after loading may have drawn numbers."""
        if self.random_state is not None:
            restore_random_state(self.random_state, action_space, device)
            self.random_state = None


def is_from_callback(error: BaseException) -> bool:
    """Tell whether the error was raised in a callback, or in something that one called."""
    return _passed_method_of(error, BaseCallback)


def is_from_env(error: BaseException) -> bool:
    """Tell whether the error was raised in an env, or in an evaluation, which ends at a NaN reading."""
    codes = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    return _passed_method_of(error, (gym.Env, VecEnv)) or bool(codes & {call_on_env.__code__, evaluate_policy.__code__})


def is_from_train(error: BaseException) -> bool:
    """Tell whether the error was raised in ``train``, whoever called that."""
    return any(frame.f_code.co_name == "train" for frame, _ in traceback.walk_tb(error.__traceback__))


def _passed_method_of(error: BaseException, kinds: type | tuple[type, ...]) -> bool:
    return any(isinstance(frame.f_locals.get("self"), kinds) for frame, _ in traceback.walk_tb(error.__traceback__))


def statistics_mender(normalizer: VecNormalize | None) -> Callable[[], None]:
    """Return a function that puts the statistics back as they are now, if a NaN has entered them."""
    attributes = {} if normalizer is None else vars(normalizer)
    saved = running_state(normalizer)

    def mend() -> None:
        if any(non_finite_names({name: attributes[name] for name in saved})):
            attributes.update(saved)

    return mend


def running_state(normalizer: VecNormalize | None) -> dict[str, object]:
    """Return the attributes that a step changes, as they are now. Updates replace arrays."""
    attributes = {} if normalizer is None else vars(normalizer)
    arrays = {name: attributes[name] for name in ("old_obs", "old_reward", "returns") if name in attributes}
    return arrays | {name: _copied(attributes[name]) for name in ("obs_rms", "ret_rms") if name in attributes}


def _copied(statistics: RunningMeanStd | dict[str, RunningMeanStd]) -> object:
    return {key: copy(part) for key, part in statistics.items()} if isinstance(statistics, dict) else copy(statistics)
