"""A study in the working directory, with trials whose values a test chooses."""

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage

STUDY = "--storage study.log --study-name study"
# What the first release searched for sac_maxent, as its studies hold it.
RELEASED_SAC = {
    "learning_rate": FloatDistribution(5e-5, 3e-3, log=True),
    "one_minus_gamma": FloatDistribution(1e-3, 5e-2, log=True),
    "tau": FloatDistribution(1e-3, 5e-2, log=True),
    "batch_size": CategoricalDistribution([64, 128, 256, 512]),
    "policy_kwargs.net_arch": CategoricalDistribution(["64x64", "128x128", "256x256"]),
}


def open_study():
    storage = JournalStorage(JournalFileBackend("study.log"))
    return optuna.create_study(storage=storage, study_name="study", direction="maximize", load_if_exists=True)


def add_trials(distributions, results, state=optuna.trial.TrialState.COMPLETE):
    """Add a trial for each pair of parameters and a value."""
    trials = [
        optuna.trial.create_trial(params=params, distributions=distributions, value=value, state=state)
        for params, value in results
    ]
    open_study().add_trials(trials)
