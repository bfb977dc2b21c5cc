"""The owner of the updates, online, offline and in a composition."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.utils import update_learning_rate

from sb3_maxent.buffers.selection import ArraySource
from sb3_maxent.checks import is_replaced
from sb3_maxent.compiling import CompileSwitch
from sb3_maxent.learning.batch import Scalars
from sb3_maxent.learning.learner import Learner, Phase, mean_metrics
from sb3_maxent.learning.temperature import Temperature
from sb3_maxent.networks.optimizers import all_weights, suitable_threads
from sb3_maxent.policies import MaxEntPolicy
from sb3_maxent.settings import Settings


class Plan(NamedTuple):
    """What rounds of updates work with."""

    learner: Learner
    sources: Mapping[str, Any]
    optimizers: list[th.optim.Optimizer]


class Trainer:
    """
    Runs a Learner on batches. It owns the count of updates, their compiled programs, and the networks beside the policy's.

    :param settings: The model's settings
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self.switch, self.n_updates = settings, CompileSwitch(), 0
        #: About how many updates the run under way makes in all
        self.n_planned = 0
        #: Whether the weights came from another model, which may have trained them
        self.has_borrowed_weights = False
        #: The networks that were added to the policy's, by name, and the factor on the learning rate of each
        self.networks: dict[str, Any] = {}
        self.rate_factors: dict[str, float] = {}
        #: From ``start`` until ``finish``
        self.plan: Plan | None = None
        self._inputs: dict[str, th.Tensor] = {}

    def __copy__(self) -> "Trainer":
        """A copy shares the networks, but one that is added to it or replaced in it is its own."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), plan=None, networks=dict(self.networks), rate_factors=dict(self.rate_factors))
        return twin

    def start(self, learner: Learner, sources: Mapping[str, Any], verbose: bool) -> Plan:
        """
        Begin rounds of updates. Until ``finish``, nothing about the Learner may change but the values in its tensors.

        :param learner: The Learner
        :param sources: The source of each step of the update that has one of its own
        :param verbose: Whether to say what is compiled
        """
        plan = self.plan = Plan(learner, sources, self.optimizers(learner.policy, learner.temperature))
        self.switch.start(learner, self.settings.compile, verbose, self.n_planned)
        return plan

    def finish(self) -> None:
        """End those rounds."""
        self.plan = None
        self.switch.finish()

    def train(
        self, plan: Plan, scalars: Scalars, n_updates: int, batch_size: int, timestep: int, phase: Phase | None = None
    ) -> dict[str, float]:
        """
        Make one round of updates.

        :param plan: What ``start`` gave. The attribute may be gone, if another thread has just assigned to the model.
        :param scalars: The round's numbers
        :param n_updates: Updates to make
        :param batch_size: Transitions in each
        :param timestep: The run's step, for the error if a loss is not finite
        :param phase: The steps of every update, if not those that the Learner has due
        :return: The mean of each metric
        """
        history, (learner, sources, optimizers) = [], plan
        with suitable_threads(learner.critic.features_extractor, all_weights(optimizers), batch_size):
            for _ in range(n_updates):
                steps = phase or learner.phase(self.n_updates + 1)
                draws = {step: _draw(source, batch_size) for step, source in sources.items() if step in steps}
                metrics, errors = self.switch.update(draws, scalars, steps, self.n_updates)
                if errors is not None:
                    sources["critic"].report(errors)
                self.n_updates += 1
                history.append(metrics)
        return mean_metrics(history, timestep)

    def optimizers(self, policy: MaxEntPolicy, temperature: Temperature) -> list[th.optim.Optimizer]:
        """All that an update may step, in SB3's order."""
        usual = [*(network.optimizer for network in policy.trained), temperature.ent_coef_optimizer]
        return [*filter(None, usual), *(network.optimizer for network in self.networks.values())]

    def apply_rate_factors(self, learning_rate: float) -> None:
        """Give each added network its multiple of this rate."""
        for name, factor in self.rate_factors.items():
            if factor != 1:
                update_learning_rate(self.networks[name].optimizer, factor * learning_rate)

    def as_input(self, name: str, value: float) -> th.Tensor:
        """A setting's value, always in the same tensor. A compiled update reads that, so a schedule compiles only once."""
        if name not in self._inputs:
            self._inputs[name] = th.zeros((), device=self.settings.device)
        return self._inputs[name].fill_(value)


def _draw(source: Any, batch_size: int) -> Any:
    """A batch, or the selection of one where the update can gather that itself."""
    is_stock = type(source) is ArraySource and not is_replaced(source, "draw")
    return source.select(batch_size) if is_stock else source.draw(batch_size)
