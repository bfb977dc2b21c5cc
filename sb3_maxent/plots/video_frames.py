"""A video's frames: the environment's picture over curves that fill in as the episode goes on."""

import math

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont, ImageOps

from sb3_maxent.plots.episode import Camera, Episode

COLORS = {"Reward": "#009E73", "Soft value": "#0072B2", "Entropy (nats)": "#D55E00"}
LEAST_WIDTH, CHART_HEIGHT, DPI = 480, 300, 100
FONT_PIXELS = 13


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
