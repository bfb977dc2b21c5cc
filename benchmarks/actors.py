"""Train each continuous actor on one fixed Q with four peaks, and draw their samples in docs/images/actors.png."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from matplotlib.figure import Figure

from sb3_maxent import SAC, SQL
from sb3_maxent.learning.batch import Batch, Scalars
from sb3_maxent.plots import plot_q_function

ACTORS = {
    "Gaussian": (SAC, "MlpPolicy"),
    "Mixture": (SAC, "GMMPolicy"),
    "Flow": (SAC, "LatentSpacePolicy"),
    "SQL": (SQL, "MlpPolicy"),
}
CENTERS = th.tensor([[-0.5, 0.5], [0.5, 0.5], [-0.5, -0.5], [0.5, -0.5]])
WEIGHTS = th.tensor([0.1, 0.2, 0.3, 0.4])
PEAK_STD = 0.13
STEPS = 1500
OBS = np.zeros(1, np.float32)


class OneState(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Box(-1, 1, (2,))


def q_function(actions: th.Tensor) -> th.Tensor:
    """(..., 2) -> (...)."""
    return th.logsumexp(WEIGHTS.log() - (actions.unsqueeze(-2) - CENTERS).square().sum(-1) / (2 * PEAK_STD**2), dim=-1)


def fit(algorithm: type[SAC | SQL], policy: str) -> SAC | SQL:
    """Run the algorithm's own actor update. The temperature is 1, and the learning rate falls to 0."""
    settings = {"ent_coef": 1.0, "buffer_size": 1, "seed": 0, "device": "cpu", "policy_kwargs": {"net_arch": [64, 64]}}
    model = algorithm(policy, OneState(), recipe=False, **settings)
    model.critic.values = lambda features, actions: q_function(actions).unsqueeze(0)
    learner = model._make_learner()
    for progress in th.linspace(0, 1, STEPS):
        model.actor.optimizer.param_groups[0]["lr"] = 1e-3 * (1 - progress.item())
        learner.update_actor(Batch(th.zeros(256, 1)), th.ones(()), Scalars(reward_scale=1.0, tau=0.0, target_entropy=0.0))
    return model


def main() -> None:
    figure = Figure(figsize=(12, 3.4), dpi=110, layout="constrained")
    for ax, (name, actor) in zip(figure.subplots(1, len(ACTORS)), ACTORS.items(), strict=True):
        model = fit(*actor)
        plot_q_function(ax, model, OBS, n_samples=300)
        is_on_peak = th.cdist(th.as_tensor(model.sample_actions(OBS, 10_000)), CENTERS) < 3 * PEAK_STD
        ax.set_title(f"{name}\n{', '.join(f'{share:.0%}' for share in is_on_peak.float().mean(0))}")
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "actors.png")


if __name__ == "__main__":
    main()
