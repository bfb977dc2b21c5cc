"""The state of a MuJoCo simulation. MuJoCo is imported only for an environment that already uses it."""

import sys
from typing import Any

import numpy as np

# After a step these describe the state *before* its last integration, so ``mj_forward`` cannot recompute them.
# Tasks read them before they step: Ant its ``xpos``, Humanoid its ``xipos``.
DERIVED_QUANTITIES = (
    *("xpos", "xquat", "xmat", "xipos", "ximat", "geom_xpos", "geom_xmat", "site_xpos", "site_xmat", "subtree_com"),
    *("cinert", "cvel", "cacc", "cfrc_ext", "cfrc_int", "qacc", "qfrc_actuator", "qfrc_constraint", "actuator_force"),
    *("sensordata", "ten_length", "ten_velocity"),
)
# Tasks move goals and randomize masses or friction by writing to these parts of the model.
MODEL_PREFIXES = ("body_", "geom_", "site_", "jnt_", "dof_", "actuator_", "tendon_", "hfield_")


def has_physics(env: Any) -> bool:
    """Tell whether ``env`` holds a MuJoCo simulation in ``model`` and ``data``, as Gymnasium's tasks do."""
    return "mujoco" in sys.modules and isinstance(vars(env).get("data"), sys.modules["mujoco"].MjData)


def capture_physics(env: Any) -> dict[str, Any]:
    """Return all that the next steps depend on, the solver's warm start included."""
    import mujoco

    state = np.empty(mujoco.mj_stateSize(env.model, mujoco.mjtState.mjSTATE_INTEGRATION))
    mujoco.mj_getState(env.model, env.data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
    model = {name: getattr(env.model, name) for name in dir(env.model) if name.startswith(MODEL_PREFIXES)}
    return {
        "state": state,
        "derived": {name: getattr(env.data, name) for name in DERIVED_QUANTITIES},
        "model": {name: value for name, value in model.items() if isinstance(value, np.ndarray) and value.dtype.kind == "f"},
        "gravity": env.model.opt.gravity,
    }


def physics_fits(env: Any, saved: dict[str, Any]) -> bool:
    """Tell whether ``saved`` comes from a simulation of this shape; another model or MuJoCo release may not."""
    current = capture_physics(env)
    return current["state"].shape == saved["state"].shape and all(
        array.shape == saved["derived"][name].shape for name, array in current["derived"].items()
    )


def restore_physics(env: Any, saved: dict[str, Any]) -> None:
    """Undo ``capture_physics``."""
    import mujoco

    for name, array in saved["model"].items():
        if hasattr(env.model, name) and getattr(env.model, name).shape == array.shape:
            getattr(env.model, name)[...] = array
    env.model.opt.gravity[...] = saved["gravity"]
    mujoco.mj_setState(env.model, env.data, saved["state"], mujoco.mjtState.mjSTATE_INTEGRATION)
    mujoco.mj_forward(env.model, env.data)
    # Some MuJoCo releases overwrite the warm start in ``mj_forward``.
    mujoco.mj_setState(env.model, env.data, saved["state"], mujoco.mjtState.mjSTATE_INTEGRATION)
    for name, array in saved["derived"].items():
        getattr(env.data, name)[...] = array
