"""
Print a hash of the weights after a short, seeded run of every scenario: ``python -m tests.saving.seeded_weights``.

Run it before and after a change that must not alter training, and compare. The hashes differ between kinds of CPU.
"""

import warnings

from tests.fixtures.make_fixtures import BASELINES, new_model
from tests.saving.runs import weights
from tests.saving.scenarios import SCENARIOS, build

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in SCENARIOS:
        print(name, weights(build(name).learn(64)))
    for name in BASELINES:
        print(name, weights(new_model(name, "Pendulum-v1").learn(64)))
