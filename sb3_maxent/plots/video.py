"""Record an episode as an MP4 or GIF file."""

import io
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import imageio_ffmpeg
import numpy as np
from PIL import Image
from stable_baselines3.common.type_aliases import GymEnv

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.diayn import using_skill
from sb3_maxent.checks import check_count, check_flag, check_seed
from sb3_maxent.files import write_atomically
from sb3_maxent.plots.episode import Episode, film_episode
from sb3_maxent.plots.model_env import opened_env
from sb3_maxent.plots.video_frames import Frames

N_PALETTE_FRAMES = 8


def record_video(
    model: MaxEntAlgorithm,
    env: GymEnv | str,
    path: str | Path,
    deterministic: bool = True,
    seed: int = 0,
    n_timesteps: int = 1000,
    skill: int | None = None,
) -> Episode:
    """
    Record one episode, with its reward and the model's soft value and entropy plotted under the frames.

    :param model: The model, which normalizes observations as it did in training
    :param env: An id, an environment made with ``render_mode="rgb_array"``, or a ``DummyVecEnv`` of one such environment
    :param path: An ``.mp4`` or ``.gif`` file
    :param deterministic: Whether the model takes its deterministic actions, or samples them
    :param seed: Seed of the environment and of the samples
    :param n_timesteps: Steps after which an episode is cut short
    :param skill: The skill that a ``DIAYN`` model shows; by default ``model.skill``, or else 0
    :return: The plotted ``rewards``, ``soft_values`` and ``entropies``, and ``is_complete``
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in ENCODERS or path.is_dir():
        raise ValueError(f"{path} is not a video's name. Name a file that ends in .mp4 or .gif.")
    deterministic, seed = check_flag("deterministic", deterministic), check_seed(seed)
    with using_skill(model, skill), opened_env(env, model) as venv:
        episode, camera = film_episode(model, venv, deterministic, seed, check_count("n_timesteps", n_timesteps))
    content = ENCODERS[path.suffix.lower()](Frames(episode, camera), camera.fps)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path.resolve(), content)
    return episode


def _encode_mp4(frames: Frames, fps: float) -> bytes:
    with TemporaryDirectory() as folder:
        file = Path(folder, "video.mp4")
        options = ["-crf", "20", "-preset", "veryfast", "-movflags", "+faststart"]
        writer = imageio_ffmpeg.write_frames(
            file, frames.size, fps=fps, quality=None, macro_block_size=2, output_params=options
        )
        with closing(writer):
            writer.send(None)
            for index in range(len(frames)):
                writer.send(frames[index].tobytes())
        # The writer does not report a failure at its end, as on a full disk.
        with suppress(RuntimeError):
            if imageio_ffmpeg.count_frames_and_secs(file)[0] == len(frames):
                return file.read_bytes()
    raise OSError(f"FFmpeg could not finish the video. Check that {Path(folder).parent} has room, or write a .gif file.")


def _encode_gif(frames: Frames, fps: float) -> bytes:
    """One palette serves all frames, so that nothing flickers and only what moves is stored again."""
    spread = np.linspace(0, len(frames) - 1, N_PALETTE_FRAMES).astype(int)
    palette = Image.fromarray(np.concatenate([frames[index] for index in spread])).quantize(method=Image.Quantize.MAXCOVERAGE)
    pictures = (frames[index].quantize(palette=palette, dither=Image.Dither.NONE) for index in range(len(frames)))
    file = io.BytesIO()
    next(pictures).save(file, "GIF", save_all=True, append_images=pictures, duration=round(1000 / fps, -1), loop=0)
    return file.getvalue()


ENCODERS = {".mp4": _encode_mp4, ".gif": _encode_gif}
