"""The actors. A new one subclasses ``ContinuousActor``: see docs/architecture.md."""

from sb3_maxent.networks.actors.base import ActionSample, Actor, ContinuousActor, TemperedActor
from sb3_maxent.networks.actors.categorical import BoltzmannActor, CategoricalActor, DiscreteActor
from sb3_maxent.networks.actors.flow import FlowActor
from sb3_maxent.networks.actors.gaussian import GaussianActor, StateDependentNoiseActor
from sb3_maxent.networks.actors.hybrid import HybridActor, unwrapped
from sb3_maxent.networks.actors.implicit import ImplicitActor
from sb3_maxent.networks.actors.mixture import MixtureActor
from sb3_maxent.networks.actors.particles import ParticleActor

__all__ = [
    "ActionSample",
    "Actor",
    "BoltzmannActor",
    "CategoricalActor",
    "ContinuousActor",
    "DiscreteActor",
    "FlowActor",
    "GaussianActor",
    "HybridActor",
    "ImplicitActor",
    "MixtureActor",
    "ParticleActor",
    "StateDependentNoiseActor",
    "TemperedActor",
    "unwrapped",
]
