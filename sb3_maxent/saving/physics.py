"""The state of a MuJoCo simulation. MuJoCo is imported only for an environment that already uses it."""

import sys
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import numpy as np

from sb3_maxent.saving.plain_data import fingerprint

# After a step these describe the state *before* its last integration, so ``mj_forward`` cannot recompute them.
# Tasks read them before they step: Ant its ``xpos``, Humanoid its ``xipos``, a torque controller ``qfrc_bias`` and ``M``.
DERIVED_QUANTITIES = (
    *("xpos", "xquat", "xmat", "xipos", "ximat", "geom_xpos", "geom_xmat", "site_xpos", "site_xmat", "subtree_com"),
    *("cinert", "cvel", "cacc", "cfrc_ext", "cfrc_int", "qacc", "qfrc_actuator", "qfrc_constraint", "actuator_force"),
    *("sensordata", "ten_length", "ten_velocity", "actuator_length", "actuator_velocity", "qfrc_bias", "qfrc_passive"),
    *("M", "qM", "qLD", "qLDiagInv", "cdof", "cdof_dot", "xanchor", "xaxis", "subtree_linvel", "subtree_angmom"),
    *("cam_xpos", "cam_xmat", "light_xpos", "light_xdir"),
)
# Textures and meshes can take many megabytes for each env. A checkpoint keeps only the checksums of the large ones.
ASSET_PREFIXES = ("tex_", "mesh_", "skin_", "bvh_", "oct_")
MAX_ASSET_BYTES = 2**16


def has_physics(env: Any) -> bool:
    """Tell whether ``env`` holds a MuJoCo simulation in ``model`` and ``data``, as Gymnasium's tasks do."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is None:
        return False
    return isinstance(vars(env).get("model"), mujoco.MjModel) and isinstance(vars(env).get("data"), mujoco.MjData)


def capture_physics(env: Any) -> dict[str, Any]:
    """Return all that the next steps depend on: the state with the solver's warm start, and all of the model."""
    import mujoco

    state = np.empty(mujoco.mj_stateSize(env.model, mujoco.mjtState.mjSTATE_INTEGRATION))
    mujoco.mj_getState(env.model, env.data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
    fields, assets = model_fields(env)
    return {
        "version": mujoco.__version__,
        "state": state,
        "derived": {name: getattr(env.data, name) for name in DERIVED_QUANTITIES if hasattr(env.data, name)},
        "model": fields,
        "assets": {name: fingerprint(value) for name, value in assets.items()},
    }


def model_fields(env: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return by name the model's fields that a checkpoint holds, and its large assets."""
    fields = dict(_settable_fields(env.model))
    assets = [name for name, value in fields.items() if name.startswith(ASSET_PREFIXES) and value.nbytes > MAX_ASSET_BYTES]
    return fields, {name: fields.pop(name) for name in assets}


def unrestorable_field(env: Any, saved: dict[str, Any]) -> str | None:
    """Name a part of the saved simulation that cannot be put into this one, as with another model or MuJoCo release."""
    current = capture_physics(env)
    misfits = [name for name, checksum in saved["assets"].items() if current["assets"].get(name) != checksum]
    for group in ("model", "derived"):
        shared = saved[group].keys() & current[group].keys()
        misfits += [name for name in shared if np.shape(saved[group][name]) != np.shape(current[group][name])]
    if saved["version"] == current["version"]:
        misfits += saved["model"].keys() ^ current["model"].keys()
    else:
        # Flags, kinds and indices may mean something else in another release, so they must be right already.
        codes = [name for name, value in saved["model"].items() if np.asarray(value).dtype.kind in "iu"]
        misfits += [name for name in codes if not np.array_equal(saved["model"][name], current["model"].get(name))]
    return min(misfits, default=None if current["state"].shape == saved["state"].shape else "state")


def restore_physics(env: Any, saved: dict[str, Any]) -> None:
    """Undo ``capture_physics``, once ``unrestorable_field`` has found nothing."""
    import mujoco

    fields = saved["model"]
    for name, current in _settable_fields(env.model):
        if name in fields and isinstance(current, np.ndarray):
            current[...] = fields[name]
        elif name in fields:
            owner, _, last = f"model.{name}".rpartition(".")
            setattr(attrgetter(owner)(env), last, fields[name])
    mujoco.mj_setState(env.model, env.data, saved["state"], mujoco.mjtState.mjSTATE_INTEGRATION)
    mujoco.mj_forward(env.model, env.data)
    # Some MuJoCo releases overwrite the warm start in ``mj_forward``.
    mujoco.mj_setState(env.model, env.data, saved["state"], mujoco.mjtState.mjSTATE_INTEGRATION)
    for name, array in saved["derived"].items():
        if hasattr(env.data, name):
            getattr(env.data, name)[...] = array


def _settable_fields(struct: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each array and number of a MuJoCo struct that can be written, with a name such as ``opt.timestep``."""
    for name, member in vars(type(struct)).items():
        if name.startswith("_") or not isinstance(member, property):
            continue
        value = getattr(struct, name)
        if isinstance(value, np.ndarray):
            if value.size and value.dtype.kind in "biuf":
                yield prefix + name, value
        elif isinstance(value, int | float):
            if member.fset is not None:
                yield prefix + name, value
        elif type(value).__module__.startswith("mujoco"):
            yield from _settable_fields(value, f"{prefix}{name}.")
