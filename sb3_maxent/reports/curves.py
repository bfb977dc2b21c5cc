"""A run's learning curves: the returns and the success rates of its evaluations and of its training episodes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sb3_maxent.reports.monitors import LARGEST_COUNT, SUCCESS, read_episodes

EVALUATIONS = "evaluations.npz"
MOST_SMOOTHED_EPISODES = 100
LARGEST_RETURN = 1e100  # beyond it, a return counts as not finite: means and axes would overflow


@dataclass(frozen=True)
class Curve:
    """
    Returns, with the step and the wall time at which each was measured. All are (N,); what is unknown is NaN.

    A curve of success rates holds those in ``returns``.
    The steps are those of ``num_timesteps``, which counts a run's offline updates first.
    """

    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray


class Log(NamedTuple):
    """A curve of returns, and the success rate (N,) at each of its points if the environment reports successes."""

    curve: Curve | None = None
    successes: np.ndarray | None = None


def read_training(folder: Path, notes: list[str]) -> Log:
    """
    Return moving averages over a tenth of the training episodes, against the steps that the monitor counted.

    :param notes: Receives a remark on whatever is left out or put right
    """
    episodes = read_episodes(folder, notes)
    if episodes.empty:
        return Log()
    window = int(np.clip(len(episodes) // 10, 1, MOST_SMOOTHED_EPISODES))
    # Unlike pandas' rolling mean, this lets a NaN show.
    sums = np.convolve(_bounded(episodes["r"].to_numpy()), np.ones(window))[: len(episodes)]
    returns = sums / np.minimum(np.arange(1, len(episodes) + 1), window)
    curve = Curve(episodes["l"].cumsum().to_numpy(), episodes["t"].to_numpy(), returns)
    if SUCCESS not in episodes:
        return Log(curve)
    if n_unknown := episodes[SUCCESS].isna().sum():
        notes.append(f"{SUCCESS} is missing or unreadable in {n_unknown:,} of {len(episodes):,} training episodes")
    return Log(curve, episodes[SUCCESS].rolling(window, min_periods=1).mean().to_numpy())


def read_evaluations(folder: Path, notes: list[str]) -> Log:
    """
    Return the means over each evaluation's episodes, without times.

    :param notes: Receives a remark if the successes cannot be used
    """
    if not (folder / EVALUATIONS).is_file():
        return Log()
    with (folder / EVALUATIONS).open("rb") as file, np.load(file) as log:
        steps, results = log["timesteps"].astype(float), log["results"].astype(float)
        if steps.ndim != 1 or len(results) != len(steps) or not (np.diff([0, *steps, LARGEST_COUNT]) >= 0).all():
            raise ValueError("The evaluations do not have one step each, in order.")
        curve = Curve(steps, np.full(len(steps), np.nan), _bounded(results).reshape(len(steps), -1).mean(axis=1))
        try:
            return Log(curve, _success_rates(log["successes"], results) if "successes" in log else None)
        except ValueError:
            notes.append(f"{EVALUATIONS} does not say of each episode whether it succeeded, so its successes are not used")
            return Log(curve)


def _success_rates(successes: np.ndarray, results: np.ndarray) -> np.ndarray:
    """SB3 skips an episode whose last info lacks ``is_success``. A rate over the others could be far too high."""
    successes = successes.astype(float)
    if successes.size != results.size or not ((successes >= 0) & (successes <= 1)).all():
        raise ValueError("An episode has no success between 0 and 1.")
    return successes.reshape(len(results), -1).mean(axis=1)


def success_curve(curve: Curve | None, rates: np.ndarray | None) -> Curve | None:
    """Return the known success rates at the steps and times of a curve of returns, if there are any."""
    if curve is None or rates is None or not (known := np.isfinite(rates)).any():
        return None
    return Curve(curve.steps[known], curve.seconds[known], rates[known])


def _bounded(returns: np.ndarray) -> np.ndarray:
    return np.where(np.abs(returns) < LARGEST_RETURN, returns, np.nan)


def timed(evaluations: Curve, training: Curve | None) -> Curve:
    """
    The Zoo does not time its evaluations. Past the last episode, the run's mean speed stands in.

    The time before the first episode's end is spread evenly over the offline updates and that episode's steps.
    """
    if training is None:
        return evaluations
    seconds = np.interp(evaluations.steps, [0, *training.steps], [0, *training.seconds])
    return replace(evaluations, seconds=seconds * np.maximum(evaluations.steps / training.steps[-1], 1))
