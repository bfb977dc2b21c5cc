"""Drive the algorithms' real updates towards a known answer."""

import numpy as np
import torch as th
from stable_baselines3.common.logger import Logger

from sb3_maxent.learning.batch import Batch, Scalars
from sb3_maxent.learning.learner import Phase
from tests.tasks import Bandit, box


def falling(rate):
    """A learning rate that ends at zero, so that the last iterate is free of noise."""
    return lambda progress_remaining: rate * progress_remaining


def take_step(model, step, batch):
    """One step of the model's update by itself, such as "critic" or "actor". Return its metrics."""
    scalars = Scalars(model.owners.replay.reward_factor, model.tau, model.target_entropy)
    return model.assemble_learner().update({step: batch}, scalars, Phase({step})).metrics


def fit_actor(algorithm, q_function, dim, steps=600, policy="MlpPolicy", rate=3e-3, batch_size=32, policy_kwargs=(), **kwargs):
    """Update only the actor and the temperature, against a Q in closed form."""
    policy_kwargs = {"net_arch": [64, 64], "n_atoms": None, **dict(policy_kwargs)}
    settings = {"ent_coef": 1.0, "seed": 0, "policy_kwargs": policy_kwargs, **kwargs}
    model = algorithm(policy, Bandit(q_function, box(dim)), falling(rate), buffer_size=1, device="cpu", **settings)
    model.set_logger(Logger(None, []))
    return refit_actor(model, q_function, steps, batch_size)


def use_q(model, q_function):
    """Put a Q in closed form in place of the critics and their targets."""
    for critic in (model.critic, getattr(model, "critic_target", model.critic)):
        critic.outputs = lambda features, actions: q_function(actions)[None, ..., None]
    return model


def refit_actor(model, q_function, steps, batch_size=32):
    use_q(model, q_function)
    obs = th.ones(batch_size, 1)
    for step in range(steps):
        model._current_progress_remaining = min(1, 3 * (1 - step / steps))
        model._update_learning_rate(model._optimizers())
        take_step(model, "actor", Batch(obs))
    return model


def draws(model, n=20_000):
    return model.sample_actions(Bandit.OBS, n)


def learn(algorithm, env, updates, policy="MlpPolicy", rate=5e-3, net_arch=(32, 32), policy_kwargs=(), **kwargs):
    """The whole loop, at a size that suits a task with one or two states."""
    settings = {"batch_size": 128, "tau": 0.1, "learning_starts": 300, "seed": 0, "device": "cpu"}
    settings |= {"train_freq": 1, "policy_delay": 1, **kwargs}
    policy_kwargs = {"net_arch": list(net_arch), **dict(policy_kwargs)}
    model = algorithm(policy, env, falling(rate), buffer_size=10_000, policy_kwargs=policy_kwargs, **settings)
    return model.learn(settings["learning_starts"] + updates)


def mean_soft_value(model, obs):
    return float(np.mean(model.soft_value(np.repeat(obs[None], 200, axis=0))))
