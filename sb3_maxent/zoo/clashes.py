"""Let the tuned values of our entries give way to the user's settings, and to a model that trains on."""

from pathlib import Path
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager

from sb3_maxent.saving.run_folder import read_settings
from sb3_maxent.zoo.config_files import read_entry
from sb3_maxent.zoo.defaults import TUNED_NAMES, reads_our_file
from sb3_maxent.zoo.logged_data import saved_attributes
from sb3_maxent.zoo.typography import letters
from sb3_maxent.zoo.unused import note

# The keys of a default entry that are no tuning.
BASIC_KEYS = ("policy", "n_timesteps", "learning_starts")
# What a trained model's inputs and values are measured in. An entry may have been tuned anew since the model was saved.
UNITS = ("normalize", "reward_scale", "ent_coef")
# Categorical critics only hold values of order one.
WITHIN_ATOMS = {"reward_scale": "auto", "ent_coef": "auto_0.01"}
# What an entry with such critics has tuned together with them.
TUNED_WITH_ATOMS = ("policy_kwargs", "reward_scale", "ent_coef", "tau")


def without_clashes(manager: ExperimentManager, name: str, entry: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    """
    Leave out or replace those of an entry's tuned values that would forbid or distort the user's settings or model.
    The changes are printed.

    :param manager: The manager of a new run
    :param name: The name of the entry that it reads
    :param entry: That entry
    :param chosen: The hyperparameters that the user has set
    """
    if manager.algo not in TUNED_NAMES or not reads_our_file(manager):
        return entry
    fitted = _giving_way(
        manager, name, entry, {letters(key): str(value) for key, value in chosen.items() if value is not None}
    )
    changed = [key for key in entry | fitted if entry.get(key) != fitted.get(key) and letters(key) not in map(letters, chosen)]
    if changed:
        changes = ", ".join(f"{key} becomes {fitted[key]}" if key in fitted else f"{key} is left out" for key in changed)
        note(f"The entry gives way to your {'model' if manager.continue_training else 'settings'}: {changes}.")
    return fitted


def _giving_way(manager: ExperimentManager, name: str, entry: dict[str, Any], given: dict[str, str]) -> dict[str, Any]:
    if loses_atoms := has_atoms(entry) and not allows_atoms(manager, given):
        _, default = read_entry(manager.config, ["default"])
        entry = entry | {key: default[key] for key in TUNED_WITH_ATOMS}
    if "episode" in given.get("trainfreq", "").lower():
        entry = entry | {"n_envs": 1}
    if manager.continue_training:
        return for_trained_model(manager.trained_agent, name, entry)
    return for_chosen_settings(entry, given) if name == "default" or loses_atoms else entry


def has_atoms(settings: Any) -> bool:
    return "natoms" in letters(str(settings))


def allows_atoms(manager: ExperimentManager, given: dict[str, str]) -> bool:
    """Whether FlashSAC's networks can serve the run. They need scaled rewards, a batch, and a distribution as target."""
    if manager.continue_training:
        return has_atoms(saved_attributes(manager.trained_agent).get("policy_kwargs"))
    if "policykwargs" in given:
        return has_atoms(given["policykwargs"])
    if "1" in (given.get("batchsize"), given.get("samplerbatchsize")):
        return False
    is_scaled = letters(given.get("rewardscale", "auto")) == "auto" and not needs_raw_rewards(given)
    return is_scaled and letters(given.get("valueestimator", "")) not in ("uniform", "fitted")


def needs_raw_rewards(given: dict[str, str]) -> bool:
    """A fixed α is in the reward's units. The Zoo's callback trains with SB3's update, which cannot scale rewards."""
    fixes_temperature = any("auto" not in value.lower() for key, value in given.items() if key.endswith("entcoef"))
    return fixes_temperature or "ParallelTrainCallback" in given.get("callback", "")


def for_trained_model(model_path: str, name: str, entry: dict[str, Any]) -> dict[str, Any]:
    """The model keeps its units, and in place of a default entry's tuning all its own settings."""
    kept_by_model = entry.keys() - BASIC_KEYS if name == "default" else UNITS
    return {key: value for key, value in entry.items() if key not in kept_by_model} | normalization_of(model_path, entry)


def for_chosen_settings(entry: dict[str, Any], given: dict[str, str]) -> dict[str, Any]:
    """A default entry's tuning gives way to what the user has set. ``given`` maps the ``letters`` of each key to text."""
    clashes = {
        "reward_scale": needs_raw_rewards(given),
        "n_steps": any(key.startswith("replaybuffer") for key in given),
        "train_freq": "gradientsteps" in given,
    }
    if has_atoms(given):
        entry = entry | WITHIN_ATOMS
    return {key: value for key, value in entry.items() if not clashes.get(key)}


def normalization_of(model_path: str, entry: dict[str, Any]) -> dict[str, Any]:
    """The ``normalize`` of the model's run, or else of the entry, unless the zip says that the model learned without one."""
    normalize = read_settings(Path(model_path).parent, "config.yml").get("normalize", entry.get("normalize"))
    is_raw = saved_attributes(model_path).get("_normalizer", "unknown") is None
    return {"normalize": normalize} if normalize and not is_raw else {}
