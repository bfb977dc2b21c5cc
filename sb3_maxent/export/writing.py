"""Trace a deployed policy, check its graph in ONNX Runtime, and write the file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_maxent.export.graph import DeployedPolicy
from sb3_maxent.export.ports import N_PROBES, Input, Output
from sb3_maxent.saving.files import write_atomically

ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
OPSET = 18
TOLERANCE = 1e-4


def check_onnx_is_installed() -> None:
    """Say how to get the ``onnx`` extra, if a part of it is missing."""
    for package in ONNX_PACKAGES:
        if find_spec(package) is None:
            raise ImportError(f"ONNX export needs the package {package}. Run: pip install {' '.join(ONNX_PACKAGES)}")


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
    inputs, outputs = _with_unique_names(policy.inputs(), policy.outputs())
    # cuDNN rounds its products to TF32, which is too coarse to check a graph against.
    with th.no_grad(), th.backends.cudnn.flags(enabled=False), _evaluation_mode(policy), _quiet_exporter():
        expected = [result.cpu().numpy() for result in policy(*_examples(inputs, N_PROBES, device))]
        is_finite = all(np.isfinite(result).all() for result in expected)
        if not (is_finite and all(weights.isfinite().all() for weights in policy.parameters())):
            raise ValueError("The model's weights or normalization are not finite. Export an earlier checkpoint.")
        content = _trace(policy, inputs, outputs, device)
    _check_graph(content, inputs, outputs, expected)
    return content


def _with_unique_names(inputs: list[Input], outputs: list[Output]) -> tuple[list[Input], list[Output]]:
    """A name that is taken gets underscores. The observation's keys come first, and so stay as they are."""
    names: list[str] = []

    def unique(name: str) -> str:
        while name in names:
            name += "_"
        names.append(name)
        return name

    renamed = [port._replace(name=unique(port.name)) for port in inputs]
    return renamed, [port._replace(name=unique(port.name)) for port in outputs]


def _examples(inputs: list[Input], n: int, device: th.device) -> tuple[th.Tensor, ...]:
    """The first ``n`` probes of each input."""
    return tuple(th.as_tensor(port.probes.take(range(n), port.batch_axis), device=device) for port in inputs)


def _trace(policy: DeployedPolicy, inputs: list[Input], outputs: list[Output], device: th.device) -> bytes:
    # Traced at another batch size than is checked, in case the size becomes a constant of the graph.
    examples, batch = _examples(inputs, 3, device), th.export.Dim("batch")
    shapes = (tuple({port.batch_axis: batch} for port in inputs),)
    try:
        # Not through the ONNX exporter's own tracing, which falls back on a fixed batch size.
        traced = th.export.export(policy, examples, dynamic_shapes=shapes, strict=False)
        program = th.onnx.export(
            traced,
            input_names=[port.name for port in inputs],
            output_names=[port.name for port in outputs],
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
    return _for_sharing(program.model_proto)


def _for_sharing(model: Any) -> bytes:
    """PyTorch declares a newer IR version than the operators need, and older runtimes refuse a file for that alone."""
    from onnx.helper import find_min_ir_version_for

    _clear_annotations(model)
    model.ir_version = find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    return model.SerializeToString()


def _clear_annotations(message: Any) -> None:
    """They need IR version 10, and their stack traces would publish the paths of this computer."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for member in [value] if hasattr(value, "ListFields") else value:
                _clear_annotations(member)


def _exact_tanh(values: Any) -> Any:
    """ONNX Runtime's float32 tanh is off in its last digits, which a hierarchy's atanh magnifies up to 100,000 times."""
    from onnxscript import DOUBLE, opset18

    doubles: Any = opset18.Cast(values, to=DOUBLE.dtype)
    return opset18.CastLike(opset18.Tanh(doubles), values)


def _check_graph(content: bytes, inputs: list[Input], outputs: list[Output], expected: list[np.ndarray]) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    results = session.run([port.name for port in outputs], {port.name: port.probes for port in inputs})
    agrees = np.all(list(map(_agreement, outputs, results, expected)), axis=0)
    # A few may differ: rounding decides between two actions whose Q-values are tied.
    if agrees.mean() < 0.75:
        raise ValueError("The ONNX graph does not act like the model. Check custom layers for randomness or Python state.")


def _agreement(output: Output, result: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For which probes the runtime's result is the model's, (N_PROBES,)."""
    is_close = np.isclose(result, expected, rtol=0, atol=TOLERANCE * np.maximum(output.scale, 1))
    return np.moveaxis(is_close, output.batch_axis, 0).reshape(N_PROBES, -1).all(1)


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
