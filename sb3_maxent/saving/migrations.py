"""
What the files of earlier releases hold differently, and how it becomes what today's code expects.

Whoever reads a saved dictionary passes it through ``migrate`` first, and knows only today's form. Few files say which
release wrote them, so each step goes by the content, and leaves today's form as it is.

The networks and buffers call this module as they are unpickled, so it imports nothing of the package.
"""

import sys
from collections.abc import Callable
from copy import deepcopy
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from gymnasium.spaces import MultiDiscrete
from stable_baselines3.common.buffers import NStepReplayBuffer

Saved = dict[str, Any]
Step = Callable[[Saved], Saved]


def migrate(kind: str, saved: Saved) -> Saved:
    """
    Return what a file holds in today's form. ``saved`` is not changed.

    :param kind: A key of ``MIGRATIONS``
    :param saved: What was read
    """
    for step in MIGRATIONS[kind]:
        saved = step(saved)
    return saved


def _added(**values: Any) -> Step:
    """Entries that earlier files lack, each with the value under which such a file means what it meant."""
    return lambda saved: deepcopy(values) | saved


def _dropped(*names: str) -> Step:
    """Entries that only earlier files have."""
    return lambda saved: {name: value for name, value in saved.items() if name not in names}


def _inside(name: str, kind: str) -> Step:
    """An entry that, where it exists, is a dictionary of this kind or a list of them."""

    def step(saved: Saved) -> Saved:
        if name not in saved:
            return saved
        inner = saved[name]
        return saved | {name: [migrate(kind, item) for item in inner] if isinstance(inner, list) else migrate(kind, inner)}

    return step


def _without_standardizer(network: Saved) -> Saved:
    """PyTorch keeps a child apart from the other attributes, one of which would hide it."""
    return network if "standardizer" in network["_modules"] else {"standardizer": None} | network


def _env_actions_if_certain(buffer: Saved) -> Saved:
    """Without a note of the env's action space, it is the stored one, unless that may be a flattened Dict or Tuple."""
    actions = buffer["action_space"]
    may_be_flattened = isinstance(actions, MultiDiscrete) or actions.dtype == "float64"
    return {"env_action_space": None if may_be_flattened else actions} | buffer


def _all_on_policy(chained: Saved) -> Saved:
    """Of a chained buffer or its rows. Earlier ones marked no action as not the policy's."""
    return {"off_policy": np.zeros_like(chained["continues"])} | chained if "continues" in chained else chained


def _flags_for_listed_layers(critic: Saved) -> Saved:
    return {"_has_batch_norm": bool(critic.get("_batch_norms")), "_is_projected": bool(critic.get("_projected"))} | critic


def _gravity_into_model(physics: Saved) -> Saved:
    return physics | {"model": {"opt.gravity": physics["gravity"]} | physics["model"]} if "gravity" in physics else physics


def _parameters_of_first_studies(trial: Saved) -> Saved:
    """A study whose trials note no pins began with fewer parameters. It keeps them, so that its trials stay comparable."""
    return {"closes_space": "pinned" not in trial} | trial


def _rollouts_in_train_freq(model: Saved) -> Saved:
    """Before SB3 1.0, ``train_freq=-1`` stood for rollouts of whole episodes."""
    n_episodes = max(model.get("n_episodes_rollout", 1), 1)
    return model | {"train_freq": (n_episodes, "episode")} if model["train_freq"] == -1 else model


def _without_sb3s_n_step_buffer(model: Saved) -> Saved:
    """SB3 writes the buffer that it chose for ``n_steps`` into the arguments, where it would pass for the user's choice."""
    has_n_steps, kwargs = model["n_steps"] != 1 or "n_steps" in model["_overridden"], model["replay_buffer_kwargs"]
    if not (model["replay_buffer_class"] is NStepReplayBuffer and has_n_steps and "gamma" in kwargs):
        return model
    return model | {"replay_buffer_class": None, "replay_buffer_kwargs": _dropped("n_steps", "gamma")(kwargs)}


def _without_masks(model: Saved) -> Saved:
    """A file holds whether its networks have masks. If it leaves the constructor's ``"auto"``, it is older than they are."""
    return model | {"action_masking": False} if model["action_masking"] == "auto" else model


def _raw_if_no_normalizer(model: Saved) -> Saved:
    """A model that has learned names its ``VecNormalize``, or None. The zips of SB3 and of the first releases name nothing."""
    return {"_learned_raw": model.get("_normalizer", ...) is None and model["_n_updates"] > 0} | model


# For each kind of dictionary, its steps from the oldest form to today's.
MIGRATIONS: dict[str, list[Step]] = {
    # A model's attributes, once `load` has put those of a zip or a checkpoint over the constructor's
    "model": [
        _rollouts_in_train_freq,
        _dropped("n_episodes_rollout"),
        _without_sb3s_n_step_buffer,
        _without_masks,
        _raw_if_no_normalizer,
    ],
    # The attributes of objects that were pickled whole
    "policy": [_dropped("follower", "trained")],
    "network": [_without_standardizer],
    "critic": [_flags_for_listed_layers, _dropped("_batch_norms", "_projected")],
    "replay_buffer": [_env_actions_if_certain],
    "chained_buffer": [_all_on_policy],
    "hindsight_buffer": [_added(motion_share=0.0)],
    # The parts of a checkpoint
    "rows": [_all_on_policy],
    "manifest": [_added(cut_short=False)],
    "env": [_added(shared={}, random=None), _inside("layers", "layer")],
    "layer": [_added(initial=None), _inside("physics", "physics")],
    "physics": [_added(version=None, assets={}), _gravity_into_model],
    "zoo_extras": [_added(monitors=None)],
    # The user attributes of a study's trial
    "trial": [_parameters_of_first_studies, _added(pinned={})],
}

# A schedule or a callback that refers to its model has put that whole model into the zip. These parts of it are never used.
RETIRED = {
    "sb3_maxent.algorithms.logged": ["Held"],
    "sb3_maxent.algorithms.replay": ["Agreement"],
    "sb3_maxent.checkpoint.run": ["Run", "LearnCall"],
    "sb3_maxent.envs.masks": ["_step"],
}
for module, names in RETIRED.items():
    vars(sys.modules.setdefault(module, ModuleType(module))).update(dict.fromkeys(names, SimpleNamespace))
