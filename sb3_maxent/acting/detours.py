"""
Find the routes that the critics underrate because the policy never takes them.

A detour holds one action for several steps (Dabney et al., 2021), and the policy goes on from wherever that ends. The action
is a good one that lies far from the policy's. No reward changes, and no return is summed across a detour, so Q has no bias.
"""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.acting.controller import Controller
from sb3_maxent.acting.step import OFF_POLICY, Step
from sb3_maxent.functional.routes import best_elsewhere
from sb3_maxent.networks.actors import TemperedActor
from sb3_maxent.networks.margin import Margin
from sb3_maxent.observations import map_rows, n_rows

# A detour begins at an episode's step t with this probability over t, since forks at the start lead farthest apart.
RATE = 0.5
# After this many detours, the rate falls as one over their number.
N_AT_FULL_RATE = 1000
MOST_STEPS = 8
# A detour's action is one of so many random ones, and is held against so many of the policy's draws.
N_CANDIDATES, N_USUAL = 32, 16


class DetourController(Controller):
    """With a margin between routes, training now and then leaves the policy's own. Without one, this is a ``Controller``."""

    # Which envs' last actions were not the policy's.
    _is_off_policy: np.ndarray | None = None

    @property
    def _margin(self) -> Margin | None:
        actor = self.policy.actor
        return actor.margin if isinstance(actor, TemperedActor) and actor.margin.is_on else None

    def restart(self) -> None:
        super().restart()
        self.detours = None

    def warm_up(self, obs: Any, masks: np.ndarray | None, space: Any) -> np.ndarray:
        self._is_off_policy = None if self._margin is None else np.ones(n_rows(obs), bool)
        return super().warm_up(obs, masks, space)

    def vary(self, inputs: PyTorchObs, masks: np.ndarray | None, actions: th.Tensor) -> th.Tensor:
        self._is_off_policy = None
        if (margin := self._margin) is None or (stake := float(margin.stake)) == 0:
            return actions
        detours = self._state(len(actions))
        detours["age"] += 1
        rate = RATE * min(1, N_AT_FULL_RATE / (1 + self.n_detours))
        begins = (np.random.random(len(actions)) * detours["age"] < rate) & (detours["steps"] == 0)
        if not (begins.any() or detours["steps"].any()):
            return actions
        with th.no_grad():
            if begins.any():
                self._begin(np.flatnonzero(begins), inputs, masks, stake)
            held = th.as_tensor(detours["action"], device=actions.device)
            detours["stake"] -= self._losses(inputs, self.policy.codec.encode(actions), held)
        is_taken = self._is_off_policy = (detours["steps"] > 0) & (detours["stake"] > 0)
        detours["steps"] = np.where(is_taken, detours["steps"] - 1, 0)
        return th.where(th.as_tensor(is_taken, device=actions.device).unsqueeze(1), self.policy.codec.decode(held), actions)

    def advance(self, step: Step) -> Step:
        step, is_off_policy, self._is_off_policy = super().advance(step), self._is_off_policy, None
        if self.detours is not None and step.done.any():
            self.detours["age"][step.done] = self.detours["steps"][step.done] = 0
        return step if is_off_policy is None else step._replace(columns=step.columns | {OFF_POLICY: is_off_policy})

    def _state(self, n_envs: int) -> dict[str, np.ndarray]:
        """
        For each env: the age of its episode, and its detour's coded action, steps left and stake. The stake is what the
        detour may still lose in the critics' eyes, so it ends in front of a fall that they know of.
        """
        if self.detours is None or len(self.detours["age"]) != n_envs:
            self.detours = {name: np.zeros(n_envs) for name in ("age", "steps", "stake")}
            self.detours["action"] = np.zeros((n_envs, self.policy.codec.dim), np.float32)
        return self.detours

    def _begin(self, envs: np.ndarray, inputs: PyTorchObs, masks: np.ndarray | None, stake: float) -> None:
        policy, inputs = self.policy, map_rows(lambda part: part[envs], inputs)
        allowed: Any = None if masks is None else masks[envs].repeat(N_CANDIDATES, axis=0)
        stored = policy.codec.random(len(envs) * N_CANDIDATES, allowed).reshape(len(envs), N_CANDIDATES, -1)
        candidates = policy.codec.encode(th.as_tensor(stored.astype(np.float32), device=policy.device))
        best = best_elsewhere(candidates, policy.critic.lowest(inputs, candidates), policy.draw(inputs, N_USUAL))
        assert self.detours is not None
        self.detours["action"][envs] = candidates[range(len(envs)), best].cpu().numpy()
        self.detours["steps"][envs] = np.random.randint(1, MOST_STEPS + 1, len(envs))
        self.detours["stake"][envs] = stake
        self.n_detours += len(envs)

    def _losses(self, inputs: PyTorchObs, own: th.Tensor, held: th.Tensor) -> np.ndarray:
        """How much less the held actions are worth than the policy's, (B,). A forbidden one loses everything."""
        critic = self.policy.critic
        features = critic.features(inputs)
        own_q, held_q = critic.lowest_of(features, th.stack([own, held], dim=1)).unbind(1)
        if (allowed := critic.allowed(features)) is not None:
            held_q = held_q.masked_fill((held[:, : allowed.shape[1]].bool() & ~allowed).any(1), -th.inf)
        return (own_q - held_q).cpu().numpy()
