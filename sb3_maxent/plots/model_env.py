"""Open an environment for a model to play in, and get pygame and MuJoCo to render it, with or without a display."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.masks import has_mask_key, offers_masks

# In a process of its own: a backend that fails can abort the interpreter, and PyOpenGL loads only one.
PROBE = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
context.free()
"""


@contextmanager
def opened_env(env: Any, model: MaxEntAlgorithm, is_filmed: bool = True) -> Iterator[VecEnv]:
    """Give ``env`` as a ``VecEnv`` with raw observations, if ``model`` can play in it. One made here is closed."""
    with ExitStack() as stack:
        if isinstance(env, str | gym.envs.registration.EnvSpec):
            stack.callback(make_current, model.env)
            env = stack.enter_context(gym.make(env, render_mode="rgb_array") if is_filmed else gym.make(env))
            stack.callback(free_graphics, env)
        venv = env.venv if isinstance(env, VecNormalize) else env if isinstance(env, VecEnv) else DummyVecEnv([lambda: env])
        _check_env(venv, model, is_filmed)
        yield venv


def _check_env(env: VecEnv, model: MaxEntAlgorithm, is_filmed: bool) -> None:
    if not isinstance(env.unwrapped, DummyVecEnv) or env.num_envs != 1:
        raise ValueError("An episode needs one environment of this process. Pass a Gymnasium env, or a DummyVecEnv of one.")
    if unwrap_vec_normalize(env) is not None:
        raise ValueError("The model normalizes observations itself. Leave VecNormalize out of the env, or put it outermost.")
    if is_filmed and env.render_mode != "rgb_array":
        raise ValueError(f"The environment has render_mode={env.render_mode!r}. Make it with render_mode='rgb_array'.")
    if env.action_space != model.action_space or _sizes(env.observation_space) != _sizes(model.observation_space):
        raise ValueError(
            f"The model has observations {model.observation_space} and actions {model.action_space}, but the environment has "
            f"{env.observation_space} and {env.action_space}. Use the environment and the wrappers that it was trained with."
        )
    if model.action_masking is True and not has_mask_key(env.observation_space) and not offers_masks(env):
        raise ValueError(
            "The model obeys action masks, but the environment lacks the method action_masks(). Use the environment and the "
            "wrappers that it was trained with."
        )


def _sizes(space: gym.Space) -> Any:
    """Sorted, because a model's images may be transposed."""
    return (
        {key: _sizes(part) for key, part in space.items()} if isinstance(space, gym.spaces.Dict) else sorted(space.shape or ())
    )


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
