"""Record an episode as an MP4 or GIF file: the environment's picture over curves that fill in as the episode goes on."""

import io
import math
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import imageio_ffmpeg
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont, ImageOps
from stable_baselines3.common.type_aliases import GymEnv

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.diayn import using_skill
from sb3_maxent.checks import check_count, check_flag, check_seed
from sb3_maxent.plots.episode import Camera, Episode, film_episode
from sb3_maxent.plots.model_env import opened_env
from sb3_maxent.saving.files import write_atomically

N_PALETTE_FRAMES = 8
COLORS = {"Reward": "#009E73", "Soft value": "#0072B2", "Entropy (nats)": "#D55E00"}
LEAST_WIDTH, CHART_HEIGHT, DPI = 480, 300, 100
FONT_PIXELS = 13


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


def _encode_mp4(frames: "Frames", fps: float) -> bytes:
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


def _encode_gif(frames: "Frames", fps: float) -> bytes:
    """One palette serves all frames, so that nothing flickers and only what moves is stored again."""
    spread = np.linspace(0, len(frames) - 1, N_PALETTE_FRAMES).astype(int)
    palette = Image.fromarray(np.concatenate([frames[index] for index in spread])).quantize(method=Image.Quantize.MAXCOVERAGE)
    pictures = (frames[index].quantize(palette=palette, dither=Image.Dither.NONE) for index in range(len(frames)))
    file = io.BytesIO()
    next(pictures).save(file, "GIF", save_all=True, append_images=pictures, duration=round(1000 / fps, -1), loop=0)
    return file.getvalue()


ENCODERS = {".mp4": _encode_mp4, ".gif": _encode_gif}


class Frames:
    """Matplotlib draws the curves twice, pale and bold. A frame takes its past from one and its future from the other."""

    def __init__(self, episode: Episode, camera: Camera) -> None:
        self.camera, self.steps = camera, list(camera.shots)
        self.curves = dict(zip(COLORS, (episode.rewards, episode.soft_values, episode.entropies), strict=True))
        self.returns = np.cumsum([0, *episode.rewards])
        width, height = camera.picture(0).size
        zoom = max(LEAST_WIDTH / max(width, height), 1)
        # H.264 needs even sides.
        self.view = (2 * math.ceil(max(zoom * width, LEAST_WIDTH) / 2), 2 * math.ceil(zoom * height / 2))
        self.size = (self.view[0], self.view[1] + CHART_HEIGHT)
        self.font = ImageFont.truetype(findfont("DejaVu Sans"), FONT_PIXELS)
        self._draw_chart()

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int) -> Image.Image:
        step = self.steps[index]
        frame = Image.new("RGB", self.size, "white")
        frame.paste(ImageOps.pad(self.camera.picture(step), self.view, color="white"))
        # A wrapper of the VecEnv may repeat actions, and then the camera counts more steps than the model took.
        frame.paste(self._chart_at(round(step / self.steps[-1] * (len(self.returns) - 1))), (0, self.view[1]))
        return frame

    def _draw_chart(self) -> None:
        figure = Figure(figsize=(self.view[0] / DPI, CHART_HEIGHT / DPI), dpi=DPI, facecolor="white")
        margins = dict(left=64 / self.view[0], right=1 - 16 / self.view[0], top=0.92, bottom=0.14, hspace=0.5)
        self.axes = figure.subplots(len(self.curves), sharex=True, gridspec_kw=margins)
        for ax, (name, values) in zip(self.axes, self.curves.items(), strict=True):
            ax.plot(values, color=COLORS[name], linewidth=1.4, marker="." if len(values) < 40 else None, clip_on=False)
            ax.set(xlim=(0, len(values)), facecolor="white")
            ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
            ax.yaxis.set_major_locator(MaxNLocator(3))
            ax.yaxis.set_major_formatter("{x:.5g}")
            ax.tick_params(labelsize=8, colors="#444444")
            ax.spines[["top", "right"]].set_visible(False)
        canvas, layers = FigureCanvasAgg(figure), []
        for alpha in (0.25, 1):
            for ax in self.axes:
                ax.lines[0].set_alpha(alpha)
            canvas.draw()
            layers.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB"))
        self.future, self.past = layers

    def _chart_at(self, step: int) -> Image.Image:
        cursor = round(self.axes[0].transData.transform((step, 0))[0])
        chart = self.future.copy()
        chart.paste(self.past.crop((0, 0, cursor, chart.height)))
        draw = ImageDraw.Draw(chart)
        for ax, (name, values) in zip(self.axes, self.curves.items(), strict=True):
            top, bottom = chart.height - ax.bbox.y1, chart.height - ax.bbox.y0
            draw.line([cursor, top, cursor, bottom], fill="#444444")
            draw.text((ax.bbox.x0, top - 5), name, COLORS[name], self.font, anchor="ls")
            # The last state has no action, and so no numbers.
            if step < len(values):
                draw.text((ax.bbox.x1, top - 5), f"{values[step]:.2f}", COLORS[name], self.font, anchor="rs")
        draw.text((ax.bbox.x0, chart.height - 5), f"Step {step}", "#222222", self.font, anchor="ls")
        draw.text((ax.bbox.x1, chart.height - 5), f"Return {self.returns[step]:.2f}", "#222222", self.font, anchor="rs")
        return chart
