"""Record a dataset with a scripted controller or a model."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from inspect import signature
from operator import itemgetter
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_maxent.acting.statistics import as_in_training, frozen
from sb3_maxent.checks import check_count, check_flag, check_seed
from sb3_maxent.datasets.recorder import Recorder
from sb3_maxent.layout import map_arrays
from sb3_maxent.masks import has_mask_key, masks_from
from sb3_maxent.saving.plain_data import capture_random_state, restore_random_state


def record(
    env: gym.Env | VecEnv | str,
    policy: Any,
    n_steps: int | None = None,
    n_episodes: int | None = None,
    seed: int | None = None,
    deterministic: bool = False,
) -> dict[str, Any]:
    """
    Play a policy and return its steps as a dataset, in the env's own units.

    :param env: An id, an env, or a ``DummyVecEnv`` of one env. The policy sees what the ``VecEnv``'s wrappers make of
        observations, and the dataset holds them as the env gave them.
    :param policy: A function from an observation to an action, or an object with SB3's ``predict``. A model that was
        trained with ``VecNormalize`` gets normalized observations.
    :param n_steps: Stop after this many steps
    :param n_episodes: Stop after this many episodes. With both, the first limit that is reached counts.
    :param seed: Seed of the env and of the policy's samples
    :param deterministic: Whether a model takes its deterministic actions
    :return: The dataset's arrays, the env's two spaces, and ``episode_returns`` for the episodes that ended
    """
    if n_steps is None and n_episodes is None:
        raise ValueError("Say how much to record: pass n_steps or n_episodes.")
    if not (hasattr(policy, "predict") or callable(policy)):
        raise ValueError(f"policy must be a function of the observation or have the method predict, not be {policy!r:.80}.")
    most_steps = math.inf if n_steps is None else check_count("n_steps to record", n_steps)
    most_episodes = math.inf if n_episodes is None else check_count("n_episodes", n_episodes)
    with _mounted_recorder(env) as (venv, recorder), _normalized(venv, policy) as venv, _seeded(venv, policy, seed):
        player = Player(policy, recorder, check_flag("deterministic", deterministic))
        obs, is_first = venv.reset(), True
        while recorder.n_steps < most_steps and len(recorder.returns) < most_episodes:
            with masks_from(venv):
                action = player.act(map_arrays(itemgetter(0), obs), is_first)
            obs, _, [is_first], _ = venv.step(_as_batch(action))
    return recorder.dataset()


def _as_batch(action: Any) -> Any:
    return np.array([action]) if isinstance(action, np.ndarray | np.generic) else [action]


class Player:
    """Asks a function or a model for actions, and keeps what a model needs from step to step."""

    def __init__(self, policy: Any, recorder: Recorder, deterministic: bool) -> None:
        self.policy, self.recorder, self.deterministic = policy, recorder, deterministic
        self.state: Any = None
        obeys_masks = getattr(policy, "action_masking", None)
        if obeys_masks is True and not (recorder.has_masks or has_mask_key(recorder.observation_space)):
            raise ValueError("The model obeys action masks, but the env lacks the method action_masks().")
        if obeys_masks is None:
            obeys_masks = hasattr(policy, "predict") and "action_masks" in signature(policy.predict).parameters
        self.takes_masks = obeys_masks is True and recorder.has_masks

    def act(self, obs: Any, is_first: bool) -> Any:
        """The action for one observation, which may be the first of its episode."""
        if not hasattr(self.policy, "predict"):
            return self.policy(obs)
        if getattr(self.policy, "use_sde", False) and not self.deterministic:
            self._renew_noise(is_first)
        masks = {"action_masks": self.recorder.mask} if self.takes_masks else {}
        action, self.state = self.policy.predict(
            obs, state=self.state, episode_start=np.array([is_first]), deterministic=self.deterministic, **masks
        )
        return action

    def _renew_noise(self, is_first: bool) -> None:
        """With gSDE, ``predict`` would use one noise function for the whole dataset."""
        period = getattr(self.policy, "sde_sample_freq", -1)
        if is_first or (period > 0 and self.recorder.n_steps % period == 0):
            getattr(self.policy, "policy", self.policy).reset_noise()


@contextmanager
def _mounted_recorder(env: Any) -> Iterator[tuple[VecEnv, Recorder]]:
    """Give the env as a ``VecEnv`` with a recorder under it. One that is made here is closed."""
    with ExitStack() as stack:
        env = stack.enter_context(gym.make(env)) if isinstance(env, str) else env
        venv = DummyVecEnv([lambda: env]) if isinstance(env, gym.Env) else env
        if not isinstance(getattr(venv, "unwrapped", None), DummyVecEnv) or venv.num_envs != 1:
            raise ValueError("A recording plays one env of this process. Pass an id, a Gymnasium env or a DummyVecEnv of one.")
        envs = venv.unwrapped.envs  # type: ignore[union-attr]
        stack.callback(envs.__setitem__, 0, envs[0])
        recorder = envs[0] = Recorder(envs[0])
        yield venv, recorder


@contextmanager
def _normalized(venv: VecEnv, policy: Any) -> Iterator[VecEnv]:
    """Give the env with the normalization that the policy expects. Its statistics do not move."""
    if hasattr(policy, "owners"):
        venv = policy.owners.collector.as_in_training(venv)
    elif isinstance(policy, BaseAlgorithm):
        venv = as_in_training(venv, policy.get_vec_normalize_env(), is_raw=False)
    with frozen(venv):
        yield venv


@contextmanager
def _seeded(venv: VecEnv, policy: Any, seed: int | None) -> Iterator[None]:
    """Inside, the env and the global generators start from ``seed``. Afterwards the generators go on as they would have."""
    with ExitStack() as stack:
        if seed is not None:
            seed = check_seed(seed)
            device = th.device(getattr(policy, "device", "cpu"))
            for space in (venv.action_space, getattr(policy, "action_space", venv.action_space)):
                stack.callback(restore_random_state, capture_random_state(space, device), space, device)
                space.seed(seed)
            set_random_seed(seed)
            venv.seed(seed)
        yield
