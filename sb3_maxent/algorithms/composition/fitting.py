"""Fit a composed model's actor, and its divergence correction (Hunt et al., 2019), on the parents' experience."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import LinearSchedule, obs_as_tensor, update_learning_rate

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.composition.parents import States, Transitions, draw_states, draw_transitions
from sb3_maxent.buffers.sources import Source
from sb3_maxent.learning.auxiliary import Reward
from sb3_maxent.learning.batch import Batch, Scalars
from sb3_maxent.learning.learner import Learner, Phase
from sb3_maxent.learning.temperature import Temperature
from sb3_maxent.networks.actors import TemperedActor
from sb3_maxent.networks.composed import FrozenCritic
from sb3_maxent.observations import Observation, map_parts, standard_arrays
from sb3_maxent.training import Trainer

# Actions in each estimate of a parent's soft value.
N_VALUE_SAMPLES = 8


@dataclass
class ImpliedReward(Reward):
    """
    Σ factor · (Q_i(s, a) - γ V_i(s')), the reward that the parents' critics imply. The context has their ``discounts``.

    The usual update on this reward learns the correction C = γ E[Σ factor · V_i(s') - V(s')]. The composed critic is the
    frozen sum plus trainable Q-functions, so those learn -C.

    :param terms: The parents' frozen critics, each with its factor
    :param parents: The parents' Learners, which know their soft values
    """

    terms: Sequence[FrozenCritic]
    parents: Sequence[Learner]

    def __call__(self, batch: Batch) -> th.Tensor:
        rewards = th.zeros_like(batch.discounts)
        for term, parent in zip(self.terms, self.parents, strict=True):
            next_obs = map_parts(
                partial(th.Tensor.to, device=parent.policy.device), term.normalization(batch.next_observations)
            )
            next_values = term.factor * parent.soft_value(next_obs, N_VALUE_SAMPLES).to(rewards.device)
            q_values = term.values(term.features(batch.observations), batch.actions).squeeze(1)
            rewards += q_values - batch.context["discounts"] * next_values
        return rewards


def fit_actor(model: MaxEntAlgorithm, states: Sequence[States], n_updates: int, rng: np.random.Generator) -> None:
    """Fit the actor to the composed critic as it is."""
    source = Source(lambda n, _: draw_states(states, n, rng), None, lambda obs: Batch(_as_tensors(obs, model)))
    _fit(model, model.assemble_learner(), {"actor": source}, Phase({"actor"}), n_updates)


def fit_with_correction(model: Any, parents: Sequence[MaxEntAlgorithm], n_updates: int, rng: np.random.Generator) -> None:
    """Learn the correction from the parents' transitions, and fit the actor to the corrected critic."""

    def as_batch(transitions: Transitions) -> Batch:
        obs, actions, next_obs, terminated = (_as_tensors(part, model) for part in transitions)
        coded, continues = model.critic.codec.encode(actions).unsqueeze(1), 1 - terminated
        context = {"discounts": parents[0].gamma * continues}
        return Batch(obs, coded, next_obs, discounts=model.gamma * continues, context=context)

    for parent in parents:
        parent.policy.set_training_mode(False)
    reward = ImpliedReward(model.critic.terms, [parent.assemble_learner() for parent in parents])
    source = Source(lambda n, _: draw_transitions([parent.replay_buffer for parent in parents], n, rng), None, as_batch)
    # The implied reward has had any mean of the bonus taken off already.
    learner = model.assemble_learner()
    learner = replace(learner, reward=reward, value=replace(learner.value, is_centered=False))
    with ExitStack() as stack:
        for actor in (parent.actor for parent in parents if isinstance(parent.actor, TemperedActor)):
            stack.enter_context(actor.margin.off())
        _fit(model, learner, {"critic": source}, Phase({"critic", "actor", "targets"}), n_updates)


def _fit(model: MaxEntAlgorithm, learner: Learner, sources: dict[str, Source], phase: Phase, n_updates: int) -> None:
    """α and the margin stay where the parents put them. The learning rate falls to zero, to end without noise."""
    own = model.owners.trainer
    # A trainer of its own, so that the model's run begins with no updates counted.
    trainer, schedule = Trainer(own.settings), LinearSchedule(model.lr_schedule(1), 0.0, 1.0)
    trainer.networks, trainer.rate_factors = own.networks, own.rate_factors
    optimizers = trainer.optimizers(learner.policy, learner.temperature)
    learner = replace(learner, temperature=Temperature(float(learner.temperature()), model.device), margin_step=None)
    scalars = Scalars(reward_scale=1.0, tau=model.tau / model.target_update_interval, target_entropy=0.0)
    trainer.n_planned = n_updates
    plan = trainer.start(learner, sources, model.verbose >= 1)
    for step in range(n_updates):
        rate = schedule(1 - step / n_updates)
        for optimizer in optimizers:
            update_learning_rate(optimizer, rate)
        trainer.apply_rate_factors(rate)
        trainer.train(plan, scalars, 1, model.batch_size, step, phase)
    trainer.finish()
    model.policy.set_training_mode(False)
    if model.use_sde:
        model.policy.reset_noise()


def _as_tensors(arrays: Observation, model: MaxEntAlgorithm) -> Any:
    return obs_as_tensor(standard_arrays(arrays), model.device)
