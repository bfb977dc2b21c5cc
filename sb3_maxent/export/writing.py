"""Write a network as an ONNX graph from an environment's raw observations to its actions."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.files import write_atomically
from sb3_maxent.networks.normalization import Moments
from sb3_maxent.spaces import BoxCodec, make_codec

ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
OPSET = 18
N_PROBES = 16
TOLERANCE = 1e-4


def check_onnx_is_installed() -> None:
    """Say how to get the ``onnx`` extra, if a part of it is missing."""
    for package in ONNX_PACKAGES:
        if find_spec(package) is None:
            raise ImportError(f"ONNX export needs the package {package}. Run: pip install {' '.join(ONNX_PACKAGES)}")


class ObservationReader(nn.Module):
    """
    Does to one array of raw observations what ``VecNormalize`` and ``VecTransposeImage`` did in training.

    :param space: The array's space, as the network knows it
    :param moments: Its mean, its deviation and the clipping bound, if it was normalized
    :param channels_last: Whether the environment gives images as (H, W, C)
    """

    def __init__(self, space: Any, moments: tuple[np.ndarray, np.ndarray, float] | None, channels_last: bool) -> None:
        super().__init__()
        self.space, self.moments = space, moments
        self.transposes = channels_last and is_image_space(space) and is_image_space_channels_first(space)

    def forward(self, values: th.Tensor) -> th.Tensor:
        if self.moments is not None:
            # In float64, as VecNormalize: an entry that hardly varies magnifies its mean's rounding 10,000 times.
            mean, std, bound = (th.tensor(moment, dtype=th.float64, device=values.device) for moment in self.moments)
            return ((values.double() - mean) / std).clamp(-bound, bound).float()
        return values.permute(0, 3, 1, 2) if self.transposes else values

    def probes(self) -> np.ndarray:
        """Raw observations to try the graph on, (N_PROBES, ...)."""
        space = deepcopy(self.space)
        space.seed(0)
        if isinstance(space, spaces.Box) and space.dtype.kind == "f":
            # Bounds say little about the values that occur, and may be too far apart to sample between.
            mean, std, _ = self.moments or (0, 1, None)
            return (mean + std * space.np_random.normal(size=(N_PROBES, *space.shape))).astype(space.dtype)
        values = np.stack([space.sample() for _ in range(N_PROBES)])
        return np.ascontiguousarray(values.transpose(0, 2, 3, 1)) if self.transposes else values


class DeployedPolicy(nn.Module):
    """
    Raw observations in, one argument for each key of a ``Dict``; the environment's actions out.

    :param network: Maps a batch of normalized observations to actions in their stored form
    :param observation_space: The space of the network's observations
    :param action_space: The environment's action space
    :param moments: The normalization that the network was trained with
    :param channels_last: Whether the environment gives images as (H, W, C)
    """

    def __init__(
        self,
        network: nn.Module,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        moments: Moments,
        channels_last: bool,
    ) -> None:
        super().__init__()
        parts: Any = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {None: observation_space}
        self.network, self.codec = network, make_codec(action_space)
        # Not in forward: PyTorch 2.8 and 2.9 cannot export a graph that makes a tensor and never uses it.
        self.action_dtype = th.from_numpy(np.empty(0, self.codec.space.dtype)).dtype
        self.readers = {key: ObservationReader(part, moments.get(key), channels_last) for key, part in parts.items()}

    def forward(self, *arrays: th.Tensor) -> th.Tensor:
        obs = {key: read(values) for (key, read), values in zip(self.readers.items(), arrays, strict=True)}
        actions = self.network(obs.get(None, obs)).reshape(-1, *self.codec.shape)
        if isinstance(self.codec, BoxCodec):
            constants = (self.codec.center, self.codec.radius, self.codec.space.low, self.codec.space.high)
            center, radius, low, high = (th.tensor(array, dtype=th.float64, device=actions.device) for array in constants)
            actions = (center + radius * actions.double()).clamp(low, high)
        return actions.to(self.action_dtype)


class GreedyPolicy(nn.Module):
    """A policy's deterministic actions, in their stored form."""

    def __init__(self, policy: nn.Module) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.policy(obs, deterministic=True)


def write_onnx(policy: DeployedPolicy, device: th.device, path: str | Path) -> Path:
    """Write the policy's graph to ``path``, with ``.onnx`` added if it ends otherwise, and return the file."""
    if device.type == "mps":
        raise ValueError(
            'The graph needs float64, which Apple GPUs lack. Save the model, load it with device="cpu" and export that.'
        )
    path = Path(path).expanduser()
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file, such as {path / 'policy.onnx'}.")
    path = path if path.suffix.lower() == ".onnx" else Path(f"{path}.onnx")
    with th.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        content = to_onnx(policy, device)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path.resolve(), content)
    return path


def to_onnx(policy: DeployedPolicy, device: th.device) -> bytes:
    """Return the content of an ONNX file for any batch size, which ONNX Runtime has been seen to run correctly."""
    check_onnx_is_installed()
    probes = {"observation" if key is None else str(key): reader.probes() for key, reader in policy.readers.items()}
    tensors = [th.as_tensor(values, device=device) for values in probes.values()]
    with th.no_grad(), _evaluation_mode(policy), _quiet_exporter():
        expected = policy(*tensors).cpu().numpy()
        if not (np.isfinite(expected).all() and all(weights.isfinite().all() for weights in policy.parameters())):
            raise ValueError("The model's weights or normalization are not finite. Export an earlier checkpoint.")
        # Traced at another batch size than is checked, in case the size becomes a constant of the graph.
        content = _trace(policy, tuple(values[:3].clone() for values in tensors), list(probes))
    _check_graph(content, probes, expected, getattr(policy.codec, "radius", 1))
    return content


def _trace(policy: DeployedPolicy, examples: tuple[th.Tensor, ...], input_names: list[str]) -> bytes:
    output_name, batch = "action", th.export.Dim("batch")
    while output_name in input_names:
        output_name += "_"
    shapes = (tuple({0: batch} for _ in examples),)
    try:
        # Not through the ONNX exporter's own tracing, which falls back on a fixed batch size.
        traced = th.export.export(policy, examples, dynamic_shapes=shapes, strict=False)
        program = th.onnx.export(
            traced,
            input_names=input_names,
            output_names=[output_name],
            dynamic_shapes=shapes,
            custom_translation_table={th.ops.aten.tanh.default: _exact_tanh},
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    except (RuntimeError, TypeError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ValueError(
            "PyTorch cannot export this model. Custom layers must not branch on values, use NumPy, or read the batch size "
            f"with len(x) in place of x.shape[0]. It reports: {cause}"
        ) from error
    assert program is not None
    model = program.model_proto
    # Each node comes with a stack trace, which would publish the paths of this computer.
    for node in model.graph.node:
        node.ClearField("metadata_props")
    return model.SerializeToString()


def _exact_tanh(values: Any) -> Any:
    """ONNX Runtime's float32 tanh is off in its last digits, which a hierarchy's atanh magnifies up to 100,000 times."""
    from onnxscript import DOUBLE, opset18

    doubles: Any = opset18.Cast(values, to=DOUBLE.dtype)
    return opset18.CastLike(opset18.Tanh(doubles), values)


def _check_graph(content: bytes, probes: dict[str, np.ndarray], expected: np.ndarray, scale: Any) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    (actions,) = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"]).run(None, probes)
    agrees = np.isclose(actions, expected, rtol=0, atol=TOLERANCE * np.maximum(scale, 1)).reshape(N_PROBES, -1).all(1)
    # A few may differ: rounding decides between two actions whose Q-values are tied.
    if agrees.mean() < 0.75:
        raise ValueError("The ONNX graph does not act like the model. Check custom layers for randomness or Python state.")


@contextmanager
def _evaluation_mode(network: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """PyTorch's exporter warns about its own internals, and about torchvision if that is not installed."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
