"""Follow how a policy spreads over MultiGoal's goals while it trains."""

from pathlib import Path

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Image

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.checks import check_count, check_flag
from sb3_maxent.envs.multigoal import GOAL_NAMES
from sb3_maxent.saving.files import free_name


class MultiGoalCallback(BaseCallback):
    """
    Log the MultiGoal picture to TensorBoard, and the share of rollouts that reach each goal to every logger.
    The model trains exactly as it would without this callback.

    :param plot_freq: Steps between two pictures, counted over all environments
    :param save_path: A folder that also gets each picture, as ``multigoal_STEP.png``
    :param n_rollouts: How many episodes to play each time
    :param overwrite: Whether to replace a file of the same name. By default the new picture gets ``_2`` after its name.
    """

    model: MaxEntAlgorithm

    def __init__(
        self, plot_freq: int = 2000, save_path: str | Path | None = None, n_rollouts: int = 200, overwrite: bool = False
    ) -> None:
        super().__init__()
        self.plot_freq = check_count("plot_freq", plot_freq)
        self.save_path = save_path
        self.n_rollouts = check_count("n_rollouts", n_rollouts)
        self.overwrite = check_flag("overwrite", overwrite)

    def _on_training_start(self) -> None:
        from sb3_maxent.plots.q_panels import check_q_can_be_drawn

        check_q_can_be_drawn(self.model)

    def _on_step(self) -> bool:
        if self.num_timesteps % self.plot_freq < self.training_env.num_envs:
            self._log_picture()
        return True

    def _log_picture(self) -> None:
        # Imported here, so that the other callbacks come without Matplotlib.
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        from sb3_maxent.plots import goal_shares, plot_multigoal

        figure = plot_multigoal(self.model, n_rollouts=self.n_rollouts)
        if self.save_path is not None:
            with free_name(Path(self.save_path, f"multigoal_{self.num_timesteps}.png").expanduser(), self.overwrite) as file:
                figure.savefig(file)
        # Logged as pixels, because TensorBoard's writer would hand a figure to pyplot.
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        picture = Image(np.asarray(canvas.buffer_rgba())[..., :3], "HWC")
        self.logger.record("multigoal/picture", picture, exclude=("stdout", "log", "json", "csv"))
        for name, share in zip(GOAL_NAMES, goal_shares(self.model, self.n_rollouts), strict=True):
            self.logger.record(f"multigoal/share_{name}", float(share))
        self.logger.dump(self.num_timesteps)
