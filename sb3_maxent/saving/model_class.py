"""SB3's files do not say which class saved them. Ours do, so that a user's subclass is not taken for its parent."""

import warnings
from pkgutil import resolve_name
from typing import Any

# The model's attribute, and so the key in a zip's data and among a checkpoint's attributes. It is "module:name".
CLASS_KEY = "_model_class"
# Only a model whose class overrides ``predict`` has this one.
OWN_PREDICT_KEY = "_has_own_predict"


def record_class(model: Any) -> None:
    """Note the model's class where ``save`` finds it, and warn if it is being loaded without the class that saved it."""
    saved = vars(model).get(CLASS_KEY)
    lineage = [f"{cls.__module__}:{cls.__qualname__}" for cls in type(model).__mro__]
    # By name alone, since a class may have moved from a script into a module.
    if saved and not _is_ours(saved) and _bare(saved) not in [_bare(name) for name in lineage if not _is_ours(name)]:
        warnings.warn(
            f"This model was saved by {saved} and opens as {type(model).__name__}, without the methods that the former "
            "overrides. To keep them, define that class in a module that can be imported, and use its `load`.",
            stacklevel=2,
        )
    setattr(model, CLASS_KEY, lineage[0])
    vars(model).pop(OWN_PREDICT_KEY, None)
    if any("predict" in vars(cls) and not _is_ours(cls.__module__) for cls in type(model).__mro__):
        setattr(model, OWN_PREDICT_KEY, True)


def recorded_class(attributes: dict[str, Any]) -> Any:
    """Return the class that a saved model's attributes name, or ``None`` if they name none that can be imported."""
    try:
        found = resolve_name(attributes.get(CLASS_KEY, ""))
    except (ImportError, AttributeError, ValueError):
        found = None
    if hasattr(found, "load_checkpoint"):
        return found
    if attributes.get(OWN_PREDICT_KEY):
        raise ValueError(
            f"This model acts with the predict of {attributes[CLASS_KEY]}, which cannot be imported, so it would act "
            "differently here. Define that class in a module, and save the model again."
        )
    return None


def _is_ours(name: str) -> bool:
    return name.startswith(("sb3_maxent.", "stable_baselines3."))


def _bare(name: str) -> str:
    return name.replace(":", ".").rpartition(".")[2]
