"""Get pygame and MuJoCo to render, with or without a display."""

import os
import subprocess
import sys
from functools import cache
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

# In a process of its own: a backend that fails can abort the interpreter, and PyOpenGL loads only one.
PROBE = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
context.free()
"""


def prepare_rendering(env: gym.Env) -> None:
    """Set the environment variables that ``env.render`` needs here, apart from those that the user has set."""
    # Otherwise pygame takes over SIGTERM, and the process can no longer be stopped with it.
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    if sys.platform != "linux":
        return
    has_display = bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    if not has_display:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if hasattr(env.unwrapped, "mujoco_renderer"):
        _choose_mujoco_backend(has_display)


def _choose_mujoco_backend(has_display: bool) -> None:
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    candidates = [chosen] if chosen else ["glfw", "egl", "osmesa"] if has_display else ["egl", "osmesa"]
    for backend in filter(_renders, candidates):
        os.environ["MUJOCO_GL"] = backend
        return
    if chosen:
        raise ValueError(f"MuJoCo cannot render with MUJOCO_GL={chosen}. Unset it, and a backend is chosen for you.")
    raise ValueError("MuJoCo cannot render here without EGL or OSMesa. Install one, such as: apt install libosmesa6")


def make_current(env: gym.Env | VecEnv | None) -> None:
    """Gymnasium's MuJoCo viewers draw with whichever OpenGL context was made last. Give ``env`` its own back."""
    for viewer in _viewers(env):
        viewer.make_context_current()


def free_graphics(env: gym.Env) -> None:
    """Left to the garbage collector, a viewer deletes the OpenGL objects of whichever context is current then."""
    for viewer in _viewers(env):
        viewer.make_context_current()
        viewer.con.free()


def _viewers(env: Any) -> list[Any]:
    envs = getattr(env.unwrapped, "envs", []) if isinstance(env, VecEnv) else [env] if env else []
    renderers = [getattr(inner.unwrapped, "mujoco_renderer", None) for inner in envs]
    return [renderer.viewer for renderer in renderers if renderer and renderer.viewer]


@cache
def _renders(backend: str) -> bool:
    probe = subprocess.run([sys.executable, "-c", PROBE], env={**os.environ, "MUJOCO_GL": backend}, capture_output=True)
    return probe.returncode == 0
