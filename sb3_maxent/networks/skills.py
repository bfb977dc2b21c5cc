"""The networks that skills add: an encoder that also reads the skill, and a classifier that guesses it."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn
from torch.nn.functional import one_hot

from sb3_maxent.checks import check_count, check_number
from sb3_maxent.networks.base_model import Model
from sb3_maxent.networks.mlp import make_mlp
from sb3_maxent.observations import PLAIN_KEY, as_entries, subspaces, without_keys

SKILL_KEY = "skill"


def space_with_skill(space: spaces.Space, n_skills: int) -> spaces.Dict:
    """The space of what ``with_skill`` returns."""
    parts = as_entries(subspaces(space))
    if SKILL_KEY in parts:
        raise ValueError(f"The observation's key {SKILL_KEY!r} is needed for the skill. Rename it in the env.")
    return spaces.Dict({**parts, SKILL_KEY: spaces.Box(0.0, 1.0, (n_skills,), np.float32)})


def with_skill(obs: PyTorchObs, skills: th.Tensor, n_skills: int) -> dict[str, th.Tensor]:
    """Add skills, (B,) or one for all, to a batch of observations as one-hot vectors."""
    parts = as_entries(obs)
    batch_size = next(iter(parts.values())).shape[0]
    return {**parts, SKILL_KEY: one_hot(skills, n_skills).float().expand(batch_size, n_skills)}


class SkillExtractor(BaseFeaturesExtractor):
    """
    The one-hot skill, followed by the features of the environment's observation.

    :param observation_space: The space with the skill
    :param env_space: The space without it
    :param encoder_class: The features extractor of that space
    :param encoder_kwargs: Its arguments
    """

    def __init__(
        self,
        observation_space: spaces.Dict,
        env_space: spaces.Space,
        encoder_class: type[BaseFeaturesExtractor],
        encoder_kwargs: dict[str, Any],
    ) -> None:
        if isinstance(env_space, spaces.Dict):
            # An actor's space lacks the entries that only the critics see.
            env_space = without_keys(env_space, env_space.keys() - observation_space.keys())
        encoder = encoder_class(env_space, **encoder_kwargs)
        super().__init__(observation_space, spaces.flatdim(observation_space[SKILL_KEY]) + encoder.features_dim)
        self.encoder = encoder
        self.keys = list(env_space) if isinstance(env_space, spaces.Dict) else None

    def forward(self, obs: dict[str, th.Tensor]) -> th.Tensor:
        plain = obs[PLAIN_KEY] if self.keys is None else {key: obs[key] for key in self.keys}
        return th.cat([obs[SKILL_KEY], self.encoder(plain)], dim=1)


class SkillClassifier(Model):
    """
    q(z | s).

    :param observation_space: The environment's observation space
    :param n_skills: Number of skills
    :param net_arch: Sizes of the hidden layers
    :param entries: The features that it may read, or None for all
    :param kwargs: ``features_extractor`` and ``normalize_images``
    """

    def __init__(
        self, observation_space: spaces.Space, n_skills: int, net_arch: list[int], entries: list[int] | None, **kwargs: Any
    ) -> None:
        super().__init__(observation_space, spaces.Discrete(n_skills), **kwargs)
        width = self.features_extractor.features_dim
        if entries is not None and not (isinstance(entries, list | tuple | range) and len(entries) > 0):
            raise ValueError(f"classifier_entries must be a list of indices, such as [0, 1], not {entries!r}.")
        self.entries = entries and [check_count("Each of classifier_entries", index, -width, width - 1) for index in entries]
        self.network = make_mlp(len(self.entries) if self.entries else width, n_skills, net_arch)

    def set_directions(self, directions: list[list[float]]) -> None:
        """Make log q(z | s) the product of row z with the entries, up to a term that all skills share."""
        [layer] = self.network
        if any(True for _ in self.features_extractor.parameters()):
            raise ValueError("skill_directions needs the observation's own numbers, and not features that must be learned.")
        if (shape := np.array(directions, dtype=object).shape) != layer.weight.shape:
            raise ValueError(
                f"skill_directions has the shape {shape}. It needs a row for each of the {layer.out_features} skills "
                f"(n_skills), and a column for each of the {layer.in_features} entries (classifier_entries)."
            )
        weight = [[check_number("Each number of skill_directions", number) for number in row] for row in directions]
        layer.load_state_dict({"weight": th.tensor(weight), "bias": th.zeros(len(weight))})

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        """log q of every skill, (B, n_skills)."""
        features = self.features(obs)
        return self.network(features[:, self.entries] if self.entries else features).log_softmax(-1)


class FixedSkill(nn.Module):
    """Gives a network the same skill with every observation."""

    skill: th.Tensor

    def __init__(self, network: nn.Module, skill: th.Tensor, n_skills: int) -> None:
        super().__init__()
        self.network, self.n_skills = network, n_skills
        self.register_buffer("skill", skill)

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.network(with_skill(obs, self.skill, self.n_skills))


def copy_one_skill(source: nn.Module, target: nn.Module, skill: int, n_skills: int) -> None:
    """Make ``target``, which reads no skill, compute what ``source`` does for one: its weights on it become biases."""
    weights = {
        name.replace("features_extractor.encoder.", "features_extractor."): w for name, w in source.state_dict().items()
    }
    for name, own in target.state_dict().items():
        weight, bias_name = weights[name], name.removesuffix("weight") + "bias"
        if weight.shape == own.shape:
            continue
        if weight.ndim != 2 or bias_name not in weights:
            raise ValueError(f"A skill can be extracted only if it enters through plain linear layers, which {name} is not.")
        weights[name], weights[bias_name] = weight[:, n_skills:], weights[bias_name] + weight[:, skill]
    target.load_state_dict(weights)
