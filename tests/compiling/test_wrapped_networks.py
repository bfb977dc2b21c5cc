"""Networks that the user has passed through ``torch.compile`` are saved and loaded as the plain ones are."""

import pytest
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_maxent import SAC
from tests.saving.runs import tiny_model, weights


def wrapped(name, seed):
    model = tiny_model(seed=seed, compile=False)
    owner, _, attribute = name.rpartition(".")
    model.policy.get_submodule(owner).add_module(attribute, th.compile(model.policy.get_submodule(name), backend="eager"))
    return model


@pytest.mark.parametrize("name", ["actor", "critic", "actor.mu"])
def test_weights_pass_between_wrapped_and_plain_networks(name, tmp_path):
    expected = weights(tiny_model(seed=1))
    wrapped(name, seed=1).save(tmp_path / "model")
    assert weights(SAC.load(tmp_path / "model")) == expected
    other = wrapped(name, seed=2)
    other.set_parameters(tmp_path / "model")
    assert weights(other) == expected


def test_a_zip_that_holds_the_wrappers_names_opens(tmp_path, monkeypatch):
    with monkeypatch.context() as patcher:
        patcher.setattr(SAC, "get_parameters", BaseAlgorithm.get_parameters)
        wrapped("actor", seed=1).save(tmp_path / "model")
    assert weights(SAC.load(tmp_path / "model")) == weights(tiny_model(seed=1))
