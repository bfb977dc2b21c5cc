"""Assigning to a shallow copy of a model leaves the original alone."""

import copy

from sb3_maxent import DIAYN
from tests.saving.runs import tiny_model


def test_the_originals_network_follows_its_schedule_after_the_copys_was_replaced():
    model = tiny_model(algorithm=DIAYN, learning_rate=lambda progress: 1e-3 * progress)
    twin = copy.copy(model)
    twin.classifier = copy.deepcopy(model.classifier)
    model.learn(24)
    assert model.classifier.optimizer.param_groups[0]["lr"] == model.actor.optimizer.param_groups[0]["lr"] < 1e-3
    assert twin.classifier.optimizer.param_groups[0]["lr"] == 1e-3
