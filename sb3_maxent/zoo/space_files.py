"""Read the search space that ``--search-space`` names. See docs/tuning.md."""

from pathlib import Path
from typing import Any

from optuna.distributions import FloatDistribution, IntDistribution

from sb3_maxent.checks import check_flag, check_known, check_number
from sb3_maxent.zoo.algos import Algorithm
from sb3_maxent.zoo.cleaning import GROUPS, PYTHON_VALUED, ZOO_KEYS, clean_hyperparams, evaluate, fill_groups, split_name
from sb3_maxent.zoo.search_spaces import STANDS_FOR, Draw, one_of, set_by, to_hyperparams
from sb3_maxent.zoo.values import as_count, letters
from sb3_maxent.zoo.yaml_files import read_yaml

# The Zoo reads these once, before the first trial.
FIXED_FOR_STUDY = (*ZOO_KEYS, "noise_type", "noise_std", "policy", "replay_buffer_class")
FORMS = "Write a list of choices such as [1, 3, 5], or a range such as {low: 1e-4, high: 1e-2, log: true}."


def read_space(file: str, algorithm: Algorithm, entry: dict[str, Any]) -> dict[str, Draw]:
    """
    Return how to draw each parameter of a file, after checking its names and the types of its values.

    :param file: A YAML file with a list of choices or a range for each parameter
    :param algorithm: The class that is tuned
    :param entry: The clean hyperparameters that the trials start from
    """
    path = Path(file).expanduser()
    if not path.is_file():
        raise ValueError(f"There is no file {file}. Give --search-space the path of a YAML file.")
    contents = read_yaml(path).contents
    if not (isinstance(contents, dict) and contents):
        raise ValueError(f"{file} has no parameters. Write a line such as `batch_size: [128, 256]` for each.")
    draws: dict[str, Draw] = {}
    for typed, values in contents.items():
        try:
            name = _parameter_name(algorithm, str(typed))
            if other := next((other for other in draws if set_by(other) & set_by(name)), None):
                raise ValueError(f"It sets the same hyperparameter as {other}. Remove one.")
            draws[name] = _draw(name, values, algorithm, entry)
        except ValueError as error:
            raise ValueError(f"{file}, {typed}: {error}") from None
    return draws


def clean_drawn(params: dict[str, Any], algorithm: Algorithm, entry: dict[str, Any]) -> dict[str, Any]:
    """Return the hyperparameters that a trial's parameters set, read as they would be in the entry."""
    drawn = fill_groups(to_hyperparams(params), entry)
    cleaned = clean_hyperparams(algorithm, entry, drawn)
    return {key: cleaned[key] for key in drawn}


def _parameter_name(algorithm: Algorithm, typed: str) -> str:
    for name, keys in STANDS_FOR.items():
        if letters(typed) == letters(name):
            split_name(algorithm, keys[0])  # refuses an algorithm that lacks it
            return name
    top, key = split_name(algorithm, typed)
    if top in FIXED_FOR_STUDY:
        raise ValueError("The Zoo fixes this for a whole study. Compare its values with `sb3-maxent sweep --grid`.")
    if top in GROUPS and not key:
        raise ValueError(f"Give each of its keys a line of its own, named like {top}.KEY.")
    return f"{top}.{key}" if key else top


def _draw(name: str, values: Any, algorithm: Algorithm, entry: dict[str, Any]) -> Draw:
    def is_count(value: Any) -> bool:
        """Check a value, and say whether the algorithm takes it as a whole number."""
        top, _, key = name.partition(".")
        cleaned = clean_drawn({name: value}, algorithm, entry).get(top)
        if key:
            cleaned = {letters(inner): item for inner, item in evaluate(top, cleaned).items()}[letters(key)]
        return type(cleaned) in (int, list)  # a number for net_arch is the width of one layer

    if isinstance(values, list) and values:
        choices = [_storable(name, value) for value in values]
        for choice in choices:
            is_count(choice)
        return one_of(*choices)
    if not (isinstance(values, dict) and {"low", "high"} <= values.keys()):
        raise ValueError(f"{FORMS} Pin a single value with --hyperparams.")
    check_known("A range", map(str, values), ("low", "high", "log", "step"))
    numbers = {key: check_number(key, value) for key, value in values.items() if key != "log"}
    are_counts = [is_count(values[end]) for end in ("low", "high")]
    return _range(numbers, check_flag("log", values.get("log", False)), all(are_counts))


def _range(numbers: dict[str, Any], log: bool, is_whole: bool) -> Draw:
    """The distributions are built only for their checks, which then come before the first trial."""
    if is_whole:
        counts: dict[str, Any] = {key: as_count(number, key) for key, number in numbers.items()}
        IntDistribution(**counts, log=log)
        return lambda trial, name: trial.suggest_int(name, **counts, log=log)
    FloatDistribution(**numbers, log=log)
    return lambda trial, name: trial.suggest_float(name, **numbers, log=log)


def _storable(name: str, choice: Any) -> Any:
    """A storage holds only numbers, text, truth values and None. The text of ``net_arch`` is read as Python."""
    if isinstance(choice, list | dict) and name.endswith(PYTHON_VALUED):
        return repr(choice)
    if not isinstance(choice, int | float | str | None):
        raise ValueError(f"A choice must be a number, a text, true, false or null, not {choice!r}.")
    return choice
