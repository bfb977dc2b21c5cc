"""Pictures and videos of a policy while it trains. They import the plots late, so that checkpoints need no Matplotlib."""

import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Image
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecCheckNan, VecEnv, VecEnvWrapper, VecMonitor, VecNormalize, VecTransposeImage

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.diayn import using_skill
from sb3_maxent.checks import check_choice, check_count, check_flag, check_seed
from sb3_maxent.envs.multigoal import GOAL_NAMES
from sb3_maxent.saving.files import free_name

# A video does without these: the model normalizes and transposes by itself.
NEEDLESS_WRAPPERS = (VecNormalize, VecTransposeImage, VecMonitor, VecCheckNan)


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


class VideoCallback(BaseCallback):
    """
    Record an episode at regular intervals, with reward, soft value and entropy plotted under its frames.
    The model trains exactly as it would without this callback.

    :param video_freq: Steps between two videos, counted over all environments
    :param save_path: The folder that gets them, as ``video_STEP.mp4``, or ``video_seedN_STEP.mp4`` if the model has a seed
    :param env: An id, or an environment of its own with ``render_mode="rgb_array"``; by default one like training's
    :param video_format: ``"mp4"`` or ``"gif"``
    :param deterministic: Whether the model takes its deterministic actions, or samples them
    :param seed: Seed of every episode, so that all videos start alike
    :param n_timesteps: Steps after which an episode is cut short
    :param skill: The skill that a ``DIAYN`` model shows; by default ``model.skill``, or else 0
    :param overwrite: Whether to replace a file of the same name. By default the new video gets ``_2`` after its name.
    """

    model: MaxEntAlgorithm

    def __init__(
        self,
        video_freq: int = 10_000,
        save_path: str | Path = "videos",
        env: GymEnv | str | None = None,
        video_format: str = "mp4",
        deterministic: bool = True,
        seed: int = 0,
        n_timesteps: int = 1000,
        skill: int | None = None,
        overwrite: bool = False,
    ) -> None:
        super().__init__()
        self.video_freq = check_count("video_freq", video_freq)
        self.save_path = Path(save_path).expanduser()
        self.env = env
        self.video_format = check_choice("video_format", str(video_format).lstrip("."), ("mp4", "gif"))
        self.deterministic = check_flag("deterministic", deterministic)
        self.seed = check_seed(seed)
        self.n_timesteps = check_count("n_timesteps", n_timesteps)
        self.skill = skill
        self.overwrite = check_flag("overwrite", overwrite)
        self._on_end = ExitStack()

    def _on_training_start(self) -> None:
        from sb3_maxent.plots.episode import film_episode, own_randomness
        from sb3_maxent.plots.model_env import opened_env

        if not isinstance(self.model, MaxEntAlgorithm):
            raise ValueError(f"{type(self.model).__name__} has no soft value to plot. Use SB3's VecVideoRecorder for it.")
        self.save_path.mkdir(parents=True, exist_ok=True)
        with own_randomness(self.model, self.seed):
            self._video_env = self._on_end.enter_context(opened_env(self.env or _spec_of(self.training_env), self.model))
        if _tasks(self._video_env) & _tasks(self.training_env):
            raise ValueError("A video in the training env would disturb its episode. Give VideoCallback an env of its own.")
        # What cannot be filmed fails now, and not hours into the run.
        with using_skill(self.model, self.skill):
            film_episode(self.model, self._video_env, self.deterministic, self.seed, n_steps=1)

    def _on_step(self) -> bool:
        if self.num_timesteps % self.video_freq < self.training_env.num_envs:
            # The runs of a sweep share the folder.
            run = "" if self.model.seed is None else f"seed{self.model.seed}_"
            self._record(self.save_path / f"video_{run}{self.num_timesteps}.{self.video_format}")
        return True

    def _record(self, path: Path) -> None:
        from sb3_maxent.plots.video import record_video

        try:
            with free_name(path, self.overwrite) as file:
                record_video(self.model, self._video_env, file, self.deterministic, self.seed, self.n_timesteps, self.skill)
        except OSError as error:
            warnings.warn(f"{path} could not be written, and training goes on without it: {error}", stacklevel=2)

    def _on_training_end(self) -> None:
        self._on_end.close()


def _spec_of(training_env: VecEnv) -> EnvSpec:
    """How Gymnasium can make another environment like training's."""
    spec: Any = training_env.get_attr("spec", 0)[0]
    wrappers = [] if spec is None else [wrapper for wrapper in spec.additional_wrappers if wrapper.name != "Monitor"]
    unknown = [wrapper.name for wrapper in wrappers if wrapper.kwargs is None]
    while isinstance(training_env, VecEnvWrapper):
        unknown += [] if isinstance(training_env, NEEDLESS_WRAPPERS) else [type(training_env).__name__]
        training_env = training_env.venv
    if spec is None or unknown:
        raise ValueError(
            f"VideoCallback cannot rebuild {unknown[0] if unknown else 'an environment that gymnasium.make did not make'}. "
            "Pass it a second environment as env, or record with `sb3-maxent video`."
        )
    return replace(spec, additional_wrappers=tuple(wrappers))


def _tasks(env: VecEnv) -> set[int]:
    """The identities of the innermost environments that live in this process."""
    return {id(inner.unwrapped) for inner in getattr(env.unwrapped, "envs", [])}
