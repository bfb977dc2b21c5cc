"""N steps, a checkpoint, a new process and M steps give the weights of N + M steps."""

import json

import pytest

from tests.saving.runs import AtStep, run_python, weights
from tests.saving.scenarios import N_AFTER, N_BEFORE, SCENARIOS, build


def write_checkpoint(name, folder):
    model = build(name)
    if model.lr_schedule(0.0) != model.lr_schedule(1.0) or model.prioritized_replay:
        # A schedule needs the run's whole length, so the checkpoint is taken during the run.
        model.learn(N_BEFORE + N_AFTER, AtStep(N_BEFORE, lambda model: model.save_checkpoint(folder)))
    else:
        # In two parts, so that the second checkpoint builds on the first.
        model.learn(N_BEFORE - 4).save_checkpoint(folder)
        model.learn(N_BEFORE - model.num_timesteps, reset_num_timesteps=False).save_checkpoint(folder)
    model.env.close()


@pytest.fixture(scope="module")
def resumed_weights(tmp_path_factory):
    """The weights of every scenario, resumed in one new process."""
    root = tmp_path_factory.mktemp("scenarios")
    for name in SCENARIOS:
        write_checkpoint(name, root / name)
    run_python("-m", "tests.saving.scenarios", root, cwd=root.parent)
    return json.loads((root / "results.json").read_text())


@pytest.mark.parametrize("name", SCENARIOS)
def test_resumed_run_has_the_weights_of_the_unbroken_run(name, resumed_weights):
    unbroken = build(name).learn(N_BEFORE + N_AFTER)
    unbroken.env.close()
    assert unbroken._n_updates > 0
    assert resumed_weights[name] == weights(unbroken)
