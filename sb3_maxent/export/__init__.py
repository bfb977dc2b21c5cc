"""Write a network as an ONNX graph from an environment's raw observations to its actions."""

from sb3_maxent.export.graph import DeployedPolicy, GreedyPolicy
from sb3_maxent.export.ports import N_PROBES, ObservationReader
from sb3_maxent.export.writing import ONNX_PACKAGES, OPSET, TOLERANCE, check_onnx_is_installed, to_onnx, write_onnx

__all__ = [
    "N_PROBES",
    "ONNX_PACKAGES",
    "OPSET",
    "TOLERANCE",
    "DeployedPolicy",
    "GreedyPolicy",
    "ObservationReader",
    "check_onnx_is_installed",
    "to_onnx",
    "write_onnx",
]
