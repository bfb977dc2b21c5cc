"""The entropy of a policy in one state, for any actor and any action space."""

from contextlib import suppress
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.functional.densities import unsquash
from sb3_maxent.networks.actors.base import ActionSample, squash
from sb3_maxent.networks.actors.hybrid import given, with_choice
from sb3_maxent.networks.context import make_context
from sb3_maxent.observations import Observation
from sb3_maxent.spaces import BoxCodec, HybridCodec, make_codec

N_ENTROPY_SAMPLES = 256
FEWEST_SAMPLES_PER_CHOICE = 16


def estimate_entropy(model: MaxEntAlgorithm, obs: Observation, state: Any = None) -> float:
    """
    The policy's entropy in nats. As in training, continuous actions are scaled to [-1, 1].

    :param model: The model. If it needs an env's action masks, call this inside ``masks_from(env)``.
    :param obs: A batch of one raw observation
    :param state: For a recurrent policy, what ``remember`` returned for the episode so far, or None at its start
    """
    codec = make_codec(model.action_space)
    if isinstance(codec, HybridCodec):
        return _hybrid_entropy(model, obs, state)
    actions = model.sample_actions(obs, N_ENTROPY_SAMPLES, state=state)
    if not isinstance(codec, BoxCodec):
        return -float(model.log_prob(obs, actions, state=state).mean())
    coded = codec.encode(th.as_tensor(codec.from_env(codec.as_array(actions))).flatten(2))  # (1, N, A)
    # An action that was rounded to its bound has lost its density, and an implicit sampler never had one.
    if coded.abs().max() < 1 - 1e-6:
        with suppress(ValueError):
            return -float(model.log_prob(obs, actions, state=state).mean()) - codec.log_scale
    return squash(unsquash(coded), log_prob=None).entropy().item()


@th.no_grad()
def _hybrid_entropy(model: MaxEntAlgorithm, obs: Observation, state: Any) -> float:
    """H(k) + E_k H(x | k). The first term is exact, and the second is estimated for each choice k that is drawn."""
    policy: Any = model.policy
    policy.set_training_mode(False)
    context = make_context(policy, obs, 1, state, None, None, with_critic=True)
    inputs, _ = context.perceive(policy, model.owners.controller.inputs(model.owners.collector.normalized(obs)))
    choices = policy.actor.choices(policy.actor.features(inputs))
    with model.owners.controller.drawing_aside():
        drawn, counts = choices.draw(N_ENTROPY_SAMPLES).actions[0].unique(dim=0, return_counts=True)
        sample = _continuous_parts(policy, inputs, drawn, max(N_ENTROPY_SAMPLES // len(drawn), FEWEST_SAMPLES_PER_CHOICE))
    return (choices.entropy() + (counts * sample.entropy()).sum() / N_ENTROPY_SAMPLES).item()


def _continuous_parts(policy: Any, inputs: PyTorchObs, choices: th.Tensor, n: int) -> ActionSample:
    """``n`` draws of the continuous part for each of C choices (C, K) in one state, (C, n, X)."""
    actor, features = policy.actor.continuous, policy.actor.features(inputs)
    if not policy.is_resampled:
        return actor.draw(given(features.expand(len(choices), -1), choices), n)
    rows = choices.repeat_interleave(n, dim=0)
    critic_features = policy.critic.features(inputs).expand(len(rows), -1)
    actions = actor.resample(
        given(features.expand(len(rows), -1), rows), lambda x: policy.critic.lowest_of(critic_features, with_choice(rows, x))
    )
    return squash(unsquash(actions.unflatten(0, (-1, n))), log_prob=None)
