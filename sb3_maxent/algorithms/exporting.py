"""Write a model's deterministic policy as an ONNX file."""

from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecTransposeImage, unwrap_vec_wrapper
from torch import nn

from sb3_maxent.algorithms.inspection import InspectableAlgorithm
from sb3_maxent.checkpoint.files import write_atomically
from sb3_maxent.export import DeployedPolicy, to_onnx
from sb3_maxent.networks.normalization import observation_moments


class GreedyPolicy(nn.Module):
    """A policy's deterministic actions, in their stored form."""

    def __init__(self, policy: nn.Module) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.policy(obs, deterministic=True)


class ExportableAlgorithm(InspectableAlgorithm):
    """``export_onnx``. An algorithm whose ``predict`` does more than ask its policy overrides ``_greedy_network``."""

    # Whether the env's images are (H, W, C). It is saved with the model, whose observation space is already transposed.
    _channels_last = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.env is not None:
            self._channels_last = unwrap_vec_wrapper(self.env, VecTransposeImage) is not None

    def export_onnx(self, path: str | Path) -> Path:
        """
        Write ``predict(deterministic=True)`` as an ONNX graph, from a batch of raw observations to the environment's actions.

        An existing file is replaced only by a graph that ONNX Runtime has run correctly. This needs the ``onnx`` extra.

        :param path: The file to write; ``.onnx`` is added if it ends otherwise
        :return: The file
        """
        path = Path(path).expanduser()
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file, such as {path / 'policy.onnx'}.")
        path = path if path.suffix.lower() == ".onnx" else Path(f"{path}.onnx")
        moments = observation_moments(self._active_normalizer)
        policy = DeployedPolicy(
            self._greedy_network(), self.observation_space, self.action_space, moments, self._channels_last
        )
        with th.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            content = to_onnx(policy, self.device)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path.resolve(), content)
        return path

    def _greedy_network(self) -> nn.Module:
        """
        A module from a batch of normalized observations in ``self.observation_space`` to the deterministic actions in
        ``self.action_space``, in their stored form. It must read the batch size as ``shape[0]``: ``len`` makes it a constant.
        """
        return GreedyPolicy(self.policy)
