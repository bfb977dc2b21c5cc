"""One round of updates: draw the batches, hand them to the Learner, and log what it reports."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sb3_maxent.algorithms import arguments, drop_in, logged, replay, statistics
from sb3_maxent.buffers import can_sample
from sb3_maxent.learning.batch import Scalars
from sb3_maxent.learning.learner import mean_metrics
from sb3_maxent.networks.optimizers import all_weights, suitable_threads

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


def train(model: MaxEntAlgorithm, gradient_steps: int, batch_size: int = 64) -> None:
    """Make ``gradient_steps`` updates, unless there is nothing to sample yet."""
    replay.follow_settings(model)
    statistics.follow_data(model)
    if not _has_data(model):
        return
    if drop_in.needs_sb3s_update(model):
        drop_in.train_as_sb3(model, gradient_steps, batch_size)
    else:
        _train_learner(model, gradient_steps, batch_size)
    if model._run.call is not None and model._run.call.n_collected:
        model.logger.record("train/updates_per_transition", gradient_steps / model._run.call.n_collected)


def _has_data(model: MaxEntAlgorithm) -> bool:
    if not logged.has_dataset(model):
        return model.replay_buffer is not None and can_sample(model.replay_buffer)
    # SB3 holds `learning_starts` against a clock that has counted the offline updates too.
    call, n_env_steps = model._run.call, model.num_timesteps - model.offline_timesteps
    return call is None or call.is_offline or n_env_steps > model.learning_starts


def _train_learner(model: MaxEntAlgorithm, gradient_steps: int, batch_size: int) -> None:
    model.policy.set_training_mode(True)
    optimizers = model._optimizers()
    model._update_learning_rate(optimizers)
    learner, sources, history = model._learner(), model._make_sources(), []
    scalars = Scalars(model._reward_factor(), model.tau, float(model.target_entropy))
    model._compile_switch.start_round(learner, arguments.checked_compile(model.compile), model._is_verbose)
    with suitable_threads(model.critic.features_extractor, all_weights(optimizers), batch_size):
        for _ in range(gradient_steps):
            phase = learner.phase(model._n_updates + 1)
            batches = {step: source.draw(batch_size) for step, source in sources.items() if step in phase}
            metrics, errors = model._compile_switch.update(batches, scalars, phase, model._n_updates)
            if errors is not None:
                sources["critic"].report(errors)
            model._n_updates += 1
            history.append(metrics)
    for name, mean in mean_metrics(history, model.num_timesteps).items():
        model.logger.record(f"train/{name}", mean)
    model.logger.record("train/n_updates", model._n_updates, exclude="tensorboard")
