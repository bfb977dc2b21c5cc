"""The part of an off-policy algorithm that lets a run stop and continue exactly."""

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm


class ResumableAlgorithm(OffPolicyAlgorithm):
    """An off-policy algorithm whose runs can be continued exactly."""
