"""All that a model learns from: its own steps and its dataset, and the statistics that follow both."""

import math
from copy import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent.acting.step import Step
from sb3_maxent.buffers import can_sample
from sb3_maxent.buffers.checkpointing import end_episodes
from sb3_maxent.buffers.factory import check_gives_windows
from sb3_maxent.buffers.logged import LoggedBuffer, LoggedSource
from sb3_maxent.buffers.selection import ArraySource
from sb3_maxent.buffers.shifts import ShiftedSource, Shifts
from sb3_maxent.buffers.sources import Converter, Source, as_batch, draws_uniformly, replay_sources
from sb3_maxent.buffers.windows import Windows
from sb3_maxent.checks import LIMITS, auto_number, check_count
from sb3_maxent.datasets import LoggedData, as_transitions, identify, open_dataset
from sb3_maxent.datasets.replay_format import read_outcomes
from sb3_maxent.learning.batch import Batch
from sb3_maxent.observations import PLAIN_KEY, Observation, as_entries, map_parts, side_axes, split_batch, subspaces
from sb3_maxent.replay.scale import ReturnScale
from sb3_maxent.replay.state_sample import offer_state
from sb3_maxent.replay.storage import Contents, Storage
from sb3_maxent.settings import Settings

# The transitions of one window are alike, so a batch needs several however long they are.
FEWEST_WINDOWS = 16
# For this many steps, a new ``VecNormalize`` makes rewards far too large. They would set the scale for good, so count as 0.
UNSETTLED_STEPS = 100
# Bounds the memory that fitting statistics takes.
ROWS_AT_ONCE = 4096
# Returns that are off by less than this are still of order one.
TOLERATED_FACTOR = 4


class Replay(Storage):
    """
    Takes ``Step``s and gives ``Batch``es. Beside the buffer it owns the dataset, the reward scale and a sample of states.

    :param settings: The model's settings
    :param contents: What it holds
    :param logged_reward: The reward that stands for all of a dataset's, if any
    """

    def __init__(self, settings: Settings, contents: Contents, logged_reward: float | None = None) -> None:
        super().__init__(settings, contents)
        self.logged_reward = logged_reward
        #: The dataset's transitions, which are never saved; where they can be read again; and a hash of them
        self.dataset: LoggedBuffer | None = None
        self.dataset_location: str | None = None
        self.dataset_id: str | None = None
        #: Whether it was given or taken away after training began, and the statistics have yet to follow it
        self.has_new_dataset = False
        self.return_scale = ReturnScale()
        #: A uniform sample of the raw observations so far, (N, ...), and the number that it was drawn from
        self.state_sample: Observation | None = None
        self.n_states_offered = 0

    def add(self, step: Step, buffer: ReplayBuffer) -> None:
        """Count the step in the statistics, and store it."""
        if self.has_auto_scale:
            is_unsettled = self.n_states_offered < UNSETTLED_STEPS and not np.allclose(step.seen_reward, step.reward, atol=0)
            rewards = np.zeros_like(step.seen_reward) if is_unsettled else step.seen_reward
            self.return_scale.update(rewards, step.done, step.truncated, self.step_discount)
        self.n_states_offered += 1
        self.state_sample = offer_state(self.state_sample, step.obs, self.n_states_offered)
        self.store(step, buffer)

    def restart(self) -> None:
        """All envs begin new episodes, so those under way are cut."""
        if self.has_steps:
            end_episodes(self.buffer)

    @property
    def step_discount(self) -> float:
        """The discount for one step of the env."""
        return self.settings.gamma

    @property
    def has_steps(self) -> bool:
        return self.buffer is not None and self.buffer.size() > 0

    # Batches

    @property
    def can_sample(self) -> bool:
        """Whether the buffer has a transition to give."""
        return self.buffer is not None and can_sample(self.buffer)

    def sources(
        self, normalizer: VecNormalize | None, convert: Converter, progress: float, is_offline: bool, with_returns: bool
    ) -> dict[str, Any]:
        """
        The source of each step of the update that has one of its own, in the order in which they draw.

        :param normalizer: The normalization of the batches, if any
        :param convert: Makes a batch of a buffer's sample
        :param progress: The share of the run that remains
        :param is_offline: Whether to draw from the dataset alone. That is so too while the buffer has nothing to give.
        :param with_returns: Whether a batch's context has the returns of its logged transitions
        """
        recency = self.recency()

        def of(buffer: Any, share: float) -> dict[str, Any]:
            own_recency = recency if buffer is self.buffer else 0  # The order of a dataset means nothing.
            if not self.contents.has_windows:
                return replay_sources(buffer, normalizer, convert, progress, own_recency)
            return {"critic": Source(self.windows(buffer, share, own_recency).sample, normalizer, convert)}

        is_direct = (
            convert == self.as_batch and normalizer is None and not (self.contents.has_windows or self.contents.columns)
        )
        if not self.has_dataset and is_direct and ArraySource.can_read(self.buffer):
            sources: dict[str, Any] = {"critic": ArraySource(self.buffer, self.contents.codec, self.settings.gamma, recency)}
        elif not self.has_dataset:
            sources = of(self.buffer, 1)
        else:
            dataset, settings = self.reopen(), self.settings
            for name in ("gamma", "n_steps"):
                wanted = settings.replay_buffer_kwargs.get(name, getattr(settings, name))
                setattr(dataset, name, getattr(self.buffer, name, wanted))
            is_mixed = self.can_sample and not is_offline
            share = settings.dataset_share if is_mixed else 1
            logged, others = of(dataset, share)["critic"], of(self.buffer, 1 - share) if is_mixed else {"critic": None}
            sources = {step: LoggedSource(logged, dataset, other, share, with_returns) for step, other in others.items()}
        shifts = self.shifts()
        return sources if shifts is None else {step: ShiftedSource(source, shifts) for step, source in sources.items()}

    def as_batch(self, samples: Any) -> Batch:
        """The batch of a buffer's sample, with the steps' columns in its context."""
        if not (names := self.contents.columns):
            return as_batch(samples, self.contents.codec, self.settings.gamma)
        actions, columns = samples.actions.tensor_split([-len(names)], dim=1)
        batch = as_batch(samples._replace(actions=actions), self.contents.codec, self.settings.gamma)
        return batch._replace(context=dict(zip(names, columns.T, strict=True)))

    @property
    def has_own_draws(self) -> bool:
        """Whether the buffer chooses the transitions itself, or will once it follows the settings."""
        return self.settings.prioritized_replay or (self.buffer is not None and not draws_uniformly(self.buffer))

    def recency(self) -> float:
        """The setting. It is refused where it would be ignored."""
        if self.settings.recency and self.has_own_draws:
            raise ValueError("Prioritized replay, hindsight and a buffer's own sample choose the transitions. Set recency=0.")
        return self.settings.recency

    def windows(self, buffer: Any, share: float, recency: float = 0.0) -> Windows:
        """This share of a batch's windows. With too few for its size, a batch would only repeat transitions."""
        if self.buffer is not None:
            check_gives_windows(type(self.buffer))
        settings = self.settings
        length, burn_in = check_count("window_length", settings.window_length), check_count("burn_in", settings.burn_in, low=0)
        usual = max(FEWEST_WINDOWS, math.ceil(settings.batch_size / length))
        count = usual if settings.n_windows is None else check_count("n_windows", settings.n_windows)
        if count * (length + burn_in) > LIMITS["batch_size"]:
            raise ValueError(f"n_windows · (window_length + burn_in) is over the limit of {LIMITS['batch_size']:,}.")
        return Windows(buffer, self.contents.codec, max(round(share * count), 1), length, burn_in, recency)

    def shifts(self) -> Shifts | None:
        """The augmentation of ``random_shift``, if any. One that would move nothing, or all out of sight, is refused."""
        if not (most := check_count("random_shift", self.settings.random_shift, low=0)):
            return None
        entries = as_entries(subspaces(self.contents.observation_space))
        axes = {key: side_axes(space, is_scaled=self.contents.has_scaled_images) for key, space in entries.items()}
        if not (sides := [entries[key].shape[axis] for key in axes for axis in axes[key]]):
            raise ValueError(f"random_shift needs images, which {self.contents.observation_space} lacks. Leave it out.")
        if most >= min(sides):
            raise ValueError(f"random_shift={most} would move an image of {min(sides)} pixels out of sight. Lower it.")
        return Shifts(axes, most)

    # The dataset

    @property
    def has_dataset(self) -> bool:
        """Whether training uses logged data. After loading, that may still have to be read, or be given again."""
        return self.dataset_id is not None

    def use_dataset(self, data: LoggedData | None, has_trained: bool) -> None:
        """Learn from other data, or from none. It is read at once, so bad data is refused here, and changes nothing."""
        previous = self.dataset_id
        if data is None:
            self.dataset = self.dataset_location = self.dataset_id = None
        else:
            self._read(data, expected_id=None)
        has_statistics = data is None or has_trained or self.return_scale.moments.count > 0
        self.has_new_dataset |= has_statistics and self.dataset_id != previous

    def reopen(self, dataset: Any = None) -> LoggedBuffer:
        """The data that the model was saved with, from where it was or from the given dataset. Other data is refused."""
        if not self.has_dataset:
            raise ValueError("The model has no dataset. Pass dataset= to its constructor or to load, or assign model.dataset.")
        if dataset is None and self.dataset is not None:
            return self.dataset
        if dataset is None and self.dataset_location is None:
            raise ValueError(
                "The model learns from a dataset, and does not know where that is: a zip holds no path, and data that was in "
                "memory has none. Pass dataset= to load or load_checkpoint, or assign model.dataset = None to go on without."
            )
        return self._read(open_dataset(self.dataset_location if dataset is None else dataset), self.dataset_id)

    def _read(self, data: LoggedData, expected_id: str | None) -> LoggedBuffer:
        contents = self.contents
        needs = dict(needs_masks=contents.has_masks, needs_rewards=self.logged_reward is None)
        transitions = as_transitions(data, contents.observation_space, contents.action_space, **needs)
        if self.logged_reward is not None:
            transitions = transitions._replace(rewards=np.full_like(transitions.rewards, self.logged_reward))
        dataset_id = identify(transitions)
        if expected_id not in (None, dataset_id):
            raise ValueError(
                f"The dataset{f' at {data.location}' if data.location else ''} is not the one that the model was saved with. "
                "Restore that, or assign model.dataset to learn from other data."
            )
        if not self.settings.replay_buffer_kwargs.get("handle_timeout_termination", True):
            transitions = transitions._replace(terminations=transitions.terminations | transitions.truncations)
        self.dataset = LoggedBuffer(transitions, *contents.stored_spaces(), self.settings.device)
        self.dataset_location, self.dataset_id = data.location, dataset_id
        return self.dataset

    # Statistics

    @property
    def has_auto_scale(self) -> bool:
        return isinstance(self.settings.reward_scale, str)

    @property
    def reward_factor(self) -> float:
        """The factor on the batches' rewards."""
        return self.factor_under(self.settings.reward_scale)

    def factor_under(self, scale: float | str) -> float:
        """What that would be with this ``reward_scale``."""
        return auto_number(scale) * self.return_scale.factor if isinstance(scale, str) else scale

    def observations(self, buffer: Any) -> list[Observation]:
        """Views of all the raw observations in the dataset or the buffer, in batches (B, ...)."""
        space, stored = self.contents.observation_space, getattr(buffer, "observations", None)
        # A user's buffer may keep them in its own way.
        if stored is None:
            return []
        stored = stored[PLAIN_KEY] if isinstance(stored, dict) and not isinstance(space, spaces.Dict) else stored
        rows = map_parts(lambda kind, part: part[: buffer.size()].reshape(-1, *kind.shape), subspaces(space), stored)
        return split_batch(rows, space, ROWS_AT_ONCE)

    def follow_data(self, normalizer: VecNormalize | None) -> None:
        """
        The reward scale follows the envs' steps. Before training, this shows it a dataset or a buffer that came in otherwise.

        :param normalizer: The one that scales the batches' rewards, if any
        """
        if self.has_dataset:
            self.reopen()
        is_new = self.has_dataset and self.has_new_dataset
        if self.has_auto_scale and (self.has_new_dataset or self.is_unmeasured or self.return_scale.moments.count == 0):
            self._measure_scale(is_new, unit=1.0 if normalizer is None else float(normalizer.unnormalize_reward(np.ones(()))))
        self.has_new_dataset = self.is_unmeasured = False

    def _measure_scale(self, is_new_dataset: bool, unit: float) -> None:
        """The critics' values are in the old scale, so that stays if it suits the data, as it does a model's own replay."""
        old, new, gamma = self.return_scale, copy(self.return_scale), self.settings.gamma
        new.forget()
        for buffer in filter(None, [self.dataset, _rewards_of(self.buffer) if self.has_steps else None]):
            new.fit(buffer.past_returns(gamma) / unit, buffer.returns(gamma) / unit)
        suits = old.moments.count > 0 and 1 / TOLERATED_FACTOR < new.factor / old.factor < TOLERATED_FACTOR
        if is_new_dataset or (new.moments.count > 0 and not suits):
            self.return_scale = new


def _rewards_of(replay: ReplayBuffer) -> LoggedBuffer:
    """Its episodes, without observations and actions."""
    outcomes, space = read_outcomes(replay), spaces.Box(0, 1, (1,))
    blank = np.zeros((len(outcomes["rewards"]), 1), np.float32)
    columns = blank, blank, outcomes["rewards"], blank, outcomes["terminations"], outcomes["truncations"]
    return LoggedBuffer(columns, space, space, replay.device)
