"""What acting needs besides the observations: action masks, and a recurrent policy's state."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch as th
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.evaluations import dropped_state, played_env
from sb3_maxent.masks import MASK_KEY, checked_masks, has_mask_key, offers_masks, with_masks
from sb3_maxent.networks.base_model import ACTIONS_PER_PREDICTION, rows_at_once
from sb3_maxent.networks.inference import inferring
from sb3_maxent.networks.recurrent import RecurrentExtractor, as_previous
from sb3_maxent.observations import Observation, join_results, map_parts, n_rows

# A ``MaxEntPolicy``, whose ``predict`` calls this module.
Policy = Any

# The previous action's place in a state. Before it are the actor's h and c, and after it the critic's, if they are needed.
ACTION = 2


class Context(NamedTuple):
    """
    :param masks: The action masks (B, M), or None if the policy has none or finds them in the observations
    :param state: A recurrent policy's state, of which each part has the shape (layers, B, size). Others have none.
    """

    masks: th.Tensor | None = None
    state: tuple[th.Tensor, ...] = ()

    def rows(self, rows: slice) -> Context:
        return Context(None if self.masks is None else self.masks[rows], tuple(part[:, rows] for part in self.state))

    def perceive(self, policy: Policy, obs: PyTorchObs) -> tuple[PyTorchObs, Context]:
        """What the policy's networks read for these observations, and the context in which they have been seen."""
        obs = obs if self.masks is None else with_masks(obs, self.masks)
        if not self.state:
            return obs, self
        inputs, state = {}, list(self.state)
        for encoder, start in zip(_encoders(policy), range(0, len(state), ACTION + 1), strict=False):
            memory = self.state[start], self.state[start + 1]
            inputs[f"{encoder.role}_features"], state[start : start + 2] = encoder.step(obs, self.state[ACTION], memory)
        return inputs, self._replace(state=tuple(state))

    def state_after(self, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        """The state once these coded actions (B, A) have been taken."""
        return (*self.state[:ACTION], as_previous(actions).unsqueeze(0), *self.state[ACTION + 1 :]) if self.state else ()


def make_context(
    policy: Policy, obs: Observation, n: int, state: Any, episode_start: Any, action_masks: Any, with_critic: bool
) -> Context:
    """Check the arguments of ``predict`` for ``n`` observations. A new state has the critic's memory ``with_critic``."""
    masks = _masks(policy, obs, n, action_masks)
    state = _state(policy, obs, n, state, episode_start, with_critic) if policy.is_recurrent else ()
    return Context(
        None if masks is None else th.as_tensor(masks, device=policy.device),
        tuple(th.as_tensor(part, dtype=th.float32, device=policy.device) for part in state),
    )


def initial_state(policy: Policy, n: int, with_critic: bool) -> tuple[np.ndarray, ...]:
    """The state of ``n`` episodes that begin."""
    lstms = [encoder.lstm for encoder in _encoders(policy)[: 1 + with_critic]]
    shapes = [(lstm.num_layers, n, lstm.hidden_size) for lstm in lstms for _ in "hc"]
    shapes.insert(ACTION, (1, n, policy.codec.dim + 1))
    return tuple(np.zeros(shape, np.float32) for shape in shapes)


def restarted(state: tuple[np.ndarray, ...], episode_start: Any) -> tuple[np.ndarray, ...]:
    """The state, with zeros wherever an episode begins."""
    return tuple(np.where(np.reshape(episode_start, (-1, 1)), np.float32(0), part) for part in state)


def as_arrays(state: tuple[th.Tensor, ...]) -> tuple[np.ndarray, ...]:
    return tuple(part.cpu().numpy() for part in state)


def act(policy: Policy, obs: PyTorchObs, context: Context, deterministic: bool) -> tuple[th.Tensor, tuple[th.Tensor, ...]]:
    """One step from tensors alone: the stored actions (B, size), and the next state."""
    inputs, context = context.perceive(policy, obs)
    stored = policy.act(inputs, deterministic)
    return stored, context.state_after(policy.codec.encode(stored)) if context.state else ()


@th.no_grad()
@inferring()
def predict(
    policy: Policy, observation: Observation, state: Any, episode_start: Any, deterministic: bool, action_masks: Any
) -> tuple[Any, tuple[np.ndarray, ...] | None]:
    """The policy's ``predict``, for all that SB3's cannot do: masks, a state, and structured actions."""
    policy.set_training_mode(False)
    obs, is_batch = policy.obs_to_tensor(observation)
    context = make_context(policy, observation, n_rows(obs), state, episode_start, action_masks, policy.asks_critic)
    size, states = rows_at_once(policy, ACTIONS_PER_PREDICTION), []

    def act_on(rows: slice) -> np.ndarray:
        stored, next_state = act(policy, map_parts(lambda part: part[rows], obs), context.rows(rows), deterministic)
        states.append(next_state)
        return stored.cpu().numpy().reshape(-1, *policy.codec.shape)

    stored = join_results((act_on(slice(start, start + size)) for start in range(0, n_rows(obs), size)), n_rows(obs))
    next_state = as_arrays(tuple(th.cat(parts, dim=1) for parts in zip(*states, strict=True)))
    return policy.unscale_action(stored if is_batch else stored[0, ...]), next_state or state


def _encoders(policy: Policy) -> list[RecurrentExtractor]:
    """The actor's, and the critic's if that is another."""
    return list(dict.fromkeys([policy.actor.features_extractor, policy.critic.features_extractor]))  # type: ignore[list-item]


def _masks(policy: Policy, obs: Any, n: int, masks: Any) -> np.ndarray | None:
    if not policy.action_masking:
        if masks is not None:
            raise ValueError("action_masks needs a model that obeys masks. Build it with an env that has them.")
        return None
    codec: Any = policy.codec.discrete
    if masks is None and has_mask_key(policy.observation_space):
        masks = obs[MASK_KEY]
    elif masks is None:
        if (env := played_env(obs)) is None or not offers_masks(env):
            raise ValueError(
                "This model obeys action masks, and cannot know them here. Pass action_masks=env.action_masks(), or work "
                "inside `with sb3_maxent.masks.masks_from(env):`, with an env that has that method."
            )
        masks = get_action_masks(env)
    return checked_masks(masks, n, codec)


def _state(policy: Policy, obs: Any, n: int, state: Any, episode_start: Any, with_critic: bool) -> tuple[np.ndarray, ...]:
    if state is None and (episode_start is None or np.all(episode_start)):
        return initial_state(policy, n, with_critic)
    if state is None and (state := dropped_state(obs)) is None:
        raise ValueError("episode_start says that an episode goes on, but state is None. Pass what predict last returned.")
    shapes = [part.shape for part in initial_state(policy, n, with_critic=len(state) > ACTION + 1)]
    if (given := list(map(np.shape, state))) != shapes:
        raise ValueError(f"For {n} observations, state must have the shapes {shapes}, not {given}. Start with state=None.")
    if episode_start is not None and np.size(episode_start) not in (1, n):
        raise ValueError(f"episode_start needs one entry for each of {n} observations, not {np.size(episode_start)}.")
    return state if episode_start is None else restarted(state, episode_start)
