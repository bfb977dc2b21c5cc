"""Pairs of runs that differ only in whether their updates are compiled."""

import os
import shutil

import pytest
import torch as th
from stable_baselines3.common.utils import LinearSchedule

from sb3_maxent import SAC
from sb3_maxent.networks.optimizers import all_weights
from tests.saving.runs import TINY, tiny_model

needs_compiler = pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="needs a C++ compiler")
FALLING = LinearSchedule(3e-3, 0.0, 1.0)


def slow_unless(names, quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


def state(model):
    """Every tensor that training changes, and the gradients that it leaves."""
    parameters = model.get_parameters()
    return {
        **{name: value.get("state", value) for name, value in parameters.items()},
        "ent_coef": model.owners.temperature(),
        "gradients": [weight.grad for weight in all_weights(model._optimizers())],
    }


def logged(model):
    return {key: value for key, value in model.logger.name_to_value.items() if key.startswith("train/")}


def assert_alike(compiled, plain):
    """An update moves a weight by about the rate, 1e-3, so a wrong step of any kind is far beyond these bounds."""
    ours, theirs = state(compiled), state(plain)
    for name in theirs:
        # Adam's steps magnify rounding in proportion to the rate, and RAS's discriminator has ten times the others'.
        atol = 2e-5 * plain.owners.trainer.rate_factors.get(name, 1)
        th.testing.assert_close({name: ours[name]}, {name: theirs[name]}, rtol=1e-3, atol=atol)
    assert logged(compiled) == pytest.approx(logged(plain), rel=1e-3, abs=1e-4)


def started(compile, algorithm=SAC, n_updates=3, **kwargs):
    """A tiny model after a few updates."""
    return tiny_model(algorithm=algorithm, compile=compile, learning_rate=3e-3, **kwargs).learn(
        TINY["learning_starts"] + n_updates
    )


def go_on(model, n_steps=3):
    model.set_random_seed(1)
    return model.learn(n_steps, reset_num_timesteps=False)
