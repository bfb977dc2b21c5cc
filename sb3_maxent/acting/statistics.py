"""The statistics of a user's ``VecNormalize``: any env must show a model what training did, or else it is refused."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
)

from sb3_maxent.acting.normalization import view_of
from sb3_maxent.observations import Moments, Observation, Spreads, as_entries, covers, map_parts, parts, subspaces

# What decides, with the statistics, what a model sees.
SETTINGS = ("norm_obs", "norm_obs_keys", "clip_obs", "epsilon")
# By how many deviations another wrapper may move a usual observation, and by how many if its statistics are later ones.
# SB3's users evaluate in the env that was last synced, and keep a run's best model with the statistics of its end.
TOLERANCE, LATER_TOLERANCE = 0.25, 0.5
MISFIT = "The model's VecNormalize does not fit the observations {}. Wrap the env as in training, in the same order."


def observation_moments(normalizer: VecNormalize | None) -> Moments:
    """A copy of what ``normalizer`` applies to observations now."""
    if normalizer is None or not normalizer.norm_obs:
        return {}
    running: dict[Any, Any] = normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {None: normalizer.obs_rms}
    return {
        key: (np.array(stats.mean), np.sqrt(stats.var + normalizer.epsilon), float(normalizer.clip_obs))
        for key, stats in running.items()
    }


def as_in_training(env: VecEnv, trained_with: VecNormalize | None, is_raw: bool) -> VecEnv:
    """
    The env, so that it shows a model what training did, or else a refusal.

    A plain env gets a copy of the model's ``VecNormalize`` around it, and a new ``VecNormalize`` gets its statistics.

    :param env: The env
    :param trained_with: The model's ``VecNormalize``, if it has one
    :param is_raw: Whether the model is known to have learned from the env's own observations
    """
    normalizer = unwrap_vec_normalize(env)
    if trained_with is not None and not is_blank(trained_with) and (normalizer is None or is_blank(normalizer)):
        return with_statistics(env, trained_with)
    check_as_in_training(env, trained_with, is_raw)
    return env


def with_statistics(env: VecEnv, trained_with: VecNormalize) -> VecEnv:
    """The env with copies of these statistics: in place of those of its ``VecNormalize``, or else in a new one."""
    if (normalizer := unwrap_vec_normalize(env)) is None:
        return wrapped(env, trained_with)
    _check_settings(normalizer, trained_with)
    vars(normalizer).update(deepcopy(_statistics(trained_with)))
    return env


def check_as_in_training(env: VecEnv, trained_with: VecNormalize | None, is_raw: bool, is_synced: bool = False) -> None:
    """Refuse an env that shows a model other observations than training did. A synced one will get its statistics."""
    normalizer = unwrap_vec_normalize(env)
    normalizes = normalizer is not None and normalizer.norm_obs
    if normalizes and is_raw and normalizer is not trained_with:
        raise ValueError(
            "The model has learned from the env's own observations, and would act differently on those of this VecNormalize. "
            "Pass the env without it, or with norm_obs=False."
        )
    if trained_with is None or normalizer is trained_with or is_blank(trained_with):
        return
    if trained_with.norm_obs and not normalizes:
        raise ValueError(
            "The model has learned under VecNormalize, but this env's observations are raw. Use model.get_env(), or a "
            "VecNormalize with the statistics of model.get_vec_normalize_env()."
        )
    if normalizer is not None and normalizes:
        _check_settings(normalizer, trained_with)
        n_more = round(_n_seen(normalizer) - _n_seen(trained_with))
        expected = _after_reset(trained_with, normalizer) if n_more == normalizer.num_envs else trained_with
        if not (is_synced or (distance := _distance(normalizer, expected)) <= (LATER_TOLERANCE if n_more >= 0 else TOLERANCE)):
            raise ValueError(
                f"This env's VecNormalize has statistics of its own, which move observations by {distance:.2g} deviations, so "
                "the model would act differently. Give load or set_env a new VecNormalize, which gets the model's "
                "statistics, and evaluate in that."
            )


def _after_reset(trained_with: VecNormalize, normalizer: VecNormalize) -> VecNormalize:
    """What a synced copy holds once an evaluation has reset it. Early in a run, that one count moves it far."""
    expected = view_of(trained_with, **deepcopy(_statistics(trained_with)))
    if (obs := getattr(normalizer, "old_obs", None)) is not None and len(obs):
        map_parts(RunningMeanStd.update, expected.obs_rms, obs)
    return expected


def _check_settings(normalizer: VecNormalize, trained_with: VecNormalize) -> None:
    for name in SETTINGS if normalizer.norm_obs or trained_with.norm_obs else ():
        ours, theirs = vars(normalizer)[name], vars(trained_with)[name]
        if (set(ours) != set(theirs)) if isinstance(ours, list) and isinstance(theirs, list) else ours != theirs:
            raise ValueError(
                f"The model has learned under a VecNormalize with {name}={theirs}, but this one has {name}={ours}. Build it "
                "alike, or pass the plain env, which gets a copy of the model's."
            )
    if not _fits(normalizer, trained_with):
        raise ValueError(MISFIT.format(normalizer.observation_space))


def wrapped(env: VecEnv, trained_with: VecNormalize) -> VecEnv:
    """The env in a copy of this wrapper. The Zoo normalizes frames before it stacks them, which shows in the statistics."""
    if isinstance(env, VecTransposeImage) and not (
        _fits(env, trained_with) and env.observation_space == trained_with.observation_space
    ):
        # SB3 transposes last, and an `EvalCallback` needs its env's wrappers in the same order.
        return VecTransposeImage(wrapped(env.venv, trained_with), env.skip)
    if _fits(env, trained_with):
        statistics = deepcopy(_statistics(trained_with))
        normalizer = view_of(trained_with, venv=None, observation_space=env.observation_space, **statistics)
        normalizer.set_venv(env)
        return normalizer
    if not isinstance(env, VecFrameStack):
        raise ValueError(MISFIT.format(env.observation_space))
    stacks = getattr(env.stacked_obs, "sub_stacked_observations", env.stacked_obs)
    order = map_parts(lambda stack: "first" if stack.channels_first else "last", stacks)
    return VecFrameStack(wrapped(env.venv, trained_with), env.stacked_obs.n_stack, order)


def _fits(env: VecEnv, normalizer: VecNormalize) -> bool:
    entries, statistics = (
        as_entries(subspaces(env.observation_space)),
        as_entries(normalizer.obs_rms if normalizer.norm_obs else {}),
    )
    return all(key in entries and entries[key].shape == stats.mean.shape for key, stats in statistics.items())


def _distance(normalizer: VecNormalize, trained_with: VecNormalize) -> float:
    """The root mean square by which the two differ on observations that lie one deviation from the trained mean."""
    ours, theirs, gaps = observation_moments(normalizer), observation_moments(trained_with), []
    for key, (mean, std, _) in theirs.items():
        our_mean, our_std, _ = ours[key]
        gaps.append(np.hypot((mean - our_mean) / our_std, std / our_std - 1).ravel())
    return float(np.sqrt(np.mean(np.concatenate(gaps) ** 2))) if gaps else 0.0


def _statistics(normalizer: VecNormalize) -> dict[str, Any]:
    return {name: vars(normalizer)[name] for name in ("obs_rms", "ret_rms")[not normalizer.norm_obs :]}


def plain_state(normalizer: VecNormalize) -> dict[str, Any]:
    """Its statistics and settings, and nothing of an episode."""
    names = (*SETTINGS, "norm_reward", "clip_reward", "gamma")
    return {name: vars(normalizer)[name] for name in names} | _statistics(normalizer) | {"training": True}


def _running(normalizer: VecNormalize) -> list[RunningMeanStd]:
    return [stats for value in _statistics(normalizer).values() for stats in parts(value)]


def _n_seen(normalizer: VecNormalize) -> float:
    return max(stats.count for stats in _running(normalizer))


def is_blank(normalizer: VecNormalize) -> bool:
    """Whether it has neither seen observations nor been given statistics."""
    return all(stats.count < 1 and not np.any(stats.mean) and np.all(stats.var == 1) for stats in _running(normalizer))


@contextmanager
def frozen(env: VecEnv) -> Iterator[None]:
    """Inside, the statistics of the env's ``VecNormalize`` do not move."""
    with ExitStack() as stack:
        if (normalizer := unwrap_vec_normalize(env)) is not None:
            stack.callback(setattr, normalizer, "training", normalizer.training)
            normalizer.training = False
        yield


def forget(normalizer: VecNormalize) -> None:
    """Make it a new wrapper, which ``load`` gives the model's statistics."""
    for stats in _running(normalizer):
        vars(stats).update(vars(RunningMeanStd(shape=stats.mean.shape)))


def take_in(normalizer: VecNormalize, batches: Sequence[Observation], past_returns: np.ndarray, is_trained: bool) -> None:
    """
    Count a dataset. The observations' statistics stay for trained networks, unless they would clip too much of it.

    :param normalizer: The wrapper
    :param batches: The dataset's raw observations, in the shape in which the model sees them
    :param past_returns: Its discounted sums of past rewards
    :param is_trained: Whether the networks have learned under the present statistics
    """

    def newest_frames(stats: RunningMeanStd, values: np.ndarray) -> np.ndarray:
        return values[(slice(None), *(slice(-size, None) for size in stats.mean.shape))]

    may_stay = is_trained and not is_blank(normalizer)
    normalizer.ret_rms.update(past_returns)
    if not normalizer.norm_obs:
        return
    frames = [map_parts(newest_frames, normalizer.obs_rms, batch) for batch in batches]
    if not (may_stay and covers(_spreads(normalizer.obs_rms), frames, normalizer.clip_obs)):
        for batch in frames:
            map_parts(lambda stats, values: stats.update(values.astype(np.float64)), normalizer.obs_rms, batch)


def _spreads(statistics: Any) -> Spreads:
    return {key: (stats.mean, np.sqrt(stats.var)) for key, stats in as_entries(statistics).items()}
