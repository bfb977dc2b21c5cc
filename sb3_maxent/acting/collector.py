"""The training envs, what they last showed, and the ``Step``s that they make."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_maxent.acting import normalization, statistics
from sb3_maxent.acting.step import MASKS, NEXT_MASKS, Step
from sb3_maxent.envs.vec_envs import FINAL_MASK, Trace, envs_give_masks, report_final_masks, share_an_env
from sb3_maxent.masks import MASK_KEY, checked_masks, has_mask_key, offers_masks
from sb3_maxent.networks.normalization import FEW_OBSERVATIONS
from sb3_maxent.observations import PLAIN_KEY, Observation, check_from_env, map_parts
from sb3_maxent.saving.run import running_state
from sb3_maxent.spaces import DiscreteCodec

COUNTED_AT_ONCE = 32


class Collector:
    """
    Owns the training envs and their last observation. SB3's loop steps them, and this makes a ``Step`` of what they return.

    Others may play in these envs, between calls of ``learn`` or from a callback. The last observation is stale then, and
    would make a transition that never happened. So it is dropped, and training goes on with a new episode.

    :param observation_space: The space of what the model sees
    :param masked: The codec of the discrete actions, if their masks are obeyed
    """

    def __init__(self, observation_space: spaces.Space, masked: DiscreteCodec | None) -> None:
        self.observation_space, self.masked = observation_space, masked
        #: The ``VecEnv``, if there is one, and whether its images are (H, W, C) under SB3's transposition
        self.env: Any = None
        self.channels_last = True
        #: Its ``VecNormalize``, and the one that the model has last learned with, which is saved
        self.wrapper: VecNormalize | None = None
        self.trained_with: VecNormalize | None = None
        #: Whether it has learned from the envs' own observations. SB3's zips do not tell.
        self.learned_raw = False
        #: The last observations as the model sees them, or None if new episodes must begin; the same raw; and their masks
        self.obs: Any = None
        self.raw_obs: Any = None
        self.masks: np.ndarray | None = None
        #: The latest of those, which the policy's statistics have yet to count
        self.uncounted: list[Observation] = []
        # Whether the envs have the method that gives masks, and what it gave before a callback played in them.
        self._asks_for_masks = False
        self._masks_after_step: np.ndarray | None = None
        self._trace: Trace | None = None

    def reset(self, timestep: int) -> None:
        """Begin new episodes in the middle of ``learn``."""
        self.obs = self.env.reset()
        self.start(is_new_episode=True, timestep=timestep)
        self.forget_trace()

    def start(self, is_new_episode: bool, timestep: int) -> None:
        """Take up the envs, which have just been reset or are in the middle of their episodes."""
        check_from_env("observation", self.obs, timestep)
        self._trace = Trace(self.env, is_quick=True)
        self._asks_for_masks, self._masks_after_step = self.masked is not None and offers_masks(self.env), None
        if self.adds_masks and envs_give_masks(self.env):
            report_final_masks(self.env)
        # The env may have been used since, and a forbidden action is worse than a stale observation.
        if self.adds_masks or (self.masked is not None and is_new_episode):
            self.masks = self._read_masks(self.obs)
        if is_new_episode and (normalizer := self.env_normalizer) is not None:
            self.raw_obs = normalization.raw_observations(normalizer, self.obs)

    def finish(
        self, action: np.ndarray, new_obs: Any, reward: np.ndarray, done: np.ndarray, infos: list[dict], timestep: int
    ) -> Step:
        """The step in which the envs have executed these stored actions. A NaN or an infinity stops here."""
        normalizer = self.env_normalizer
        obs, raw_obs, raw_reward = self.obs, new_obs, reward if normalizer is None else normalizer.get_original_reward()
        check_from_env("observation", new_obs, timestep)
        check_from_env("reward", raw_reward, timestep)
        if normalizer is not None:
            obs, raw_obs = self.raw_obs, normalization.raw_observations(normalizer, new_obs, self.raw_obs, done)
            infos = [
                normalization.with_raw_final_observation(normalizer, info, obs, index) for index, info in enumerate(infos)
            ]
        for index in (ended := done.nonzero()[0]):
            check_from_env("observation", infos[index].get("terminal_observation", 0), timestep)
        columns = {} if self.masked is None else self._advance_masks(new_obs, ended, infos)
        next_obs = map_parts(np.array, raw_obs)
        for index in ended:
            if (final := infos[index].get("terminal_observation")) is not None:
                map_parts(lambda batch, part, row=index: batch.__setitem__(row, part), next_obs, final)
        self.obs, self.raw_obs = new_obs, obs if normalizer is None else raw_obs
        return Step(obs, action, raw_reward, next_obs, done, infos, reward, columns)

    def to_count(self, timestep: int) -> Observation | None:
        """After a step: the observations to count now, if any. A batch of them costs little more than one."""
        self.uncounted = [*self.uncounted, map_parts(np.array, self.obs)]
        if timestep > FEW_OBSERVATIONS and len(self.uncounted) * self.env.num_envs < COUNTED_AT_ONCE:
            return None
        waiting, self.uncounted = self.uncounted, []
        return map_parts(lambda *arrays: np.concatenate(arrays), *waiting)

    # Masks

    @property
    def adds_masks(self) -> bool:
        """Whether the masks come from the envs' method, and so must be added to the observations in replay."""
        return self.masked is not None and not has_mask_key(self.observation_space)

    def _advance_masks(self, new_obs: Any, ended: np.ndarray, infos: list[dict]) -> dict[str, Any]:
        masks, self.masks = self.masks, self._read_masks(new_obs)
        next_masks = self.masks.copy()
        for index in ended:
            next_masks[index] = self._final_mask(infos[index])
        return {MASKS: masks, NEXT_MASKS: next_masks}

    def _ask_for_masks(self) -> np.ndarray | None:
        return get_action_masks(self.env) if self._asks_for_masks else None

    def _read_masks(self, obs: Any) -> np.ndarray:
        assert self.masked is not None
        asked, self._masks_after_step = self._masks_after_step, None
        asked = self._ask_for_masks() if asked is None else asked
        masks = checked_masks(asked if self.adds_masks else obs[MASK_KEY], self.env.num_envs, self.masked)
        if not self.adds_masks and asked is not None and (masks != checked_masks(asked, len(masks), self.masked)).any():
            raise ValueError(
                f"The env's action_masks() and its observation's {MASK_KEY!r} differ. Make them one, or drop either."
            )
        return masks

    def _final_mask(self, info: dict[str, Any]) -> Any:
        assert self.masked is not None
        if not info.get("TimeLimit.truncated", False):
            return True  # No value is needed after a termination, where an env may allow nothing.
        if self.adds_masks and FINAL_MASK not in info:
            raise ValueError(
                f"The VecEnv or a wrapper has cut an episode short. It must give the last mask as info[{FINAL_MASK!r}]."
            )
        mask = info[FINAL_MASK] if self.adds_masks else info["terminal_observation"][MASK_KEY]
        return checked_masks(mask, 1, self.masked)[0]

    # A user's VecNormalize

    @property
    def current_wrapper(self) -> VecNormalize | None:
        """The env's, or else the one that was saved with the model."""
        return self.wrapper or self.trained_with

    @property
    def env_normalizer(self) -> VecNormalize | None:
        """The env's normalization, for observations in the model's shape."""
        return normalization.fitted(self.wrapper, self.observation_space)

    @property
    def normalizer(self) -> VecNormalize | None:
        """That, or else the one that was saved with the model."""
        return normalization.fitted(self.current_wrapper, self.observation_space)

    @property
    def replay_normalizer(self) -> VecNormalize | None:
        """The one for batches. For an observation that has become a dictionary by getting a mask, it is a view."""
        normalizer = self.normalizer if self.env is None else self.env_normalizer
        if not self.adds_masks or normalizer is None or not normalizer.norm_obs or isinstance(normalizer.obs_rms, dict):
            return normalizer
        return normalization.view_of(normalizer, obs_rms={PLAIN_KEY: normalizer.obs_rms}, norm_obs_keys=[PLAIN_KEY])

    def normalized(self, obs: Observation) -> Observation:
        """Raw observations as the model sees them."""
        return obs if (normalizer := self.normalizer) is None else normalizer.normalize_obs(obs)

    def keep_normalizer(self, normalizer: VecNormalize | None) -> None:
        """Save this one with the model. If it was unpickled without an env, it lacks two attributes that saving needs."""
        self.trained_with = normalizer
        if normalizer is not None and normalizer.venv is None:
            vars(normalizer).update(class_attributes={}, returns=np.zeros(0))

    def note_learning(self) -> None:
        """The networks learn from what the env shows now. Without an env, that is what they have learned from before."""
        self.keep_normalizer(self.wrapper or (self.trained_with if self.env is None else None))
        self.learned_raw = self.trained_with is None or not self.trained_with.norm_obs

    def as_in_training(self, env: VecEnv) -> VecEnv:
        """The env, wrapped or given statistics so that the model acts in it as it was trained, or else a refusal."""
        return statistics.as_in_training(env, self.current_wrapper, self.learned_raw)

    def check_as_in_training(self, env: VecEnv, is_synced: bool = False) -> None:
        """Refuse an env in which it would not. An ``EvalCallback``'s is synced: it gets the training env's statistics."""
        is_synced = is_synced and self.wrapper is not None
        statistics.check_as_in_training(env, self.current_wrapper, self.learned_raw, is_synced)

    # Others in the same envs

    def drop_stale_observation(self) -> None:
        """Forget the last observation if others have used the envs since."""
        if self._trace is not None and not self._trace.is_current():
            self.obs = None

    def take_over(self) -> None:
        """From now on the model moves the envs itself."""
        self.drop_stale_observation()
        self.forget_trace()

    def forget_trace(self) -> None:
        self._trace = None

    def leave(self) -> None:
        """Note where the envs are, to see later whether anybody has moved them."""
        self._trace = None if self.env is None else Trace(self.env)

    @contextmanager
    def using_envs(self) -> Iterator[None]:
        """Enclose one call of ``learn``."""
        self.take_over()
        try:
            yield
        finally:
            self.drop_stale_observation()
            self.leave()

    def notice_playing(self, env: GymEnv) -> None:
        """An evaluation begins in this env, which may be the training env, of a kind that shows no trace."""
        if self.env is not None and share_an_env(env, self.env):
            self._trace = Trace(self.env, is_quick=True)
            self._trace.is_spoilt = True

    def call_back(self, callback: BaseCallback, new_obs: Any) -> bool:
        """Callbacks run before their step is stored. If they play in its env, this puts back what storing the step needs."""
        # VecFrameStack gives out an array that its reset clears.
        obs, masks, counted = map_parts(np.copy, new_obs), self._ask_for_masks(), running_state(self.wrapper)
        self._trace = Trace(self.env, is_quick=True)
        goes_on = callback.on_step()
        if self._trace is not None and not self._trace.is_current():
            map_parts(np.copyto, new_obs, obs)
            self._masks_after_step = masks
            if self.wrapper is not None:
                vars(self.wrapper).update(counted)
        return goes_on

    def watched(self, callback: BaseCallback) -> Any:
        """What a rollout is to call in place of the callback."""
        is_empty = type(callback) is ConvertCallback and callback.callback is None
        return callback if is_empty else _Watched(self, callback)


class _Watched:
    def __init__(self, collector: Collector, callback: BaseCallback) -> None:
        self.collector, self.callback = collector, callback
        self.on_rollout_start, self.on_rollout_end = callback.on_rollout_start, callback.on_rollout_end

    def update_locals(self, variables: dict[str, Any]) -> None:
        self.new_obs = variables["new_obs"]
        self.callback.update_locals(variables | {"callback": self.callback})

    def on_step(self) -> bool:
        return self.collector.call_back(self.callback, self.new_obs)
