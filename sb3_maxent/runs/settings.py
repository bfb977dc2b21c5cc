"""The settings that decide a run's results, as plain data. Two runs with equal settings differ only in their seed."""

import json
from collections.abc import Sequence
from typing import Any

import yaml

Settings = dict[str, Any]

# Of the Zoo's other flags, some end up in the hyperparameters and the rest say where and how loudly to train.
DECISIVE_FLAGS = (
    *("env_kwargs", "eval_env_kwargs", "gym_packages", "trained_agent", "truncate_last_trajectory"),
    *("eval_freq", "eval_episodes", "n_eval_envs", "save_replay_buffer"),
)


class InertLoader(yaml.SafeLoader):
    """Reads the Python objects in the Zoo's files as descriptions of them, so that nothing is imported or run."""

    def describe(self, kind: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return {kind: self.construct_mapping(node, deep=True)}
        if isinstance(node, yaml.ScalarNode):
            return node.value or kind.removeprefix("name:")
        assert isinstance(node, yaml.SequenceNode)
        items = self.construct_sequence(node, deep=True)
        if kind == "object/apply:collections.OrderedDict":
            return dict(*items)
        return items if kind == "tuple" else {kind: items}


InertLoader.add_multi_constructor("tag:yaml.org,2002:python/", InertLoader.describe)


def read_plain(text: str | bytes) -> Any:
    """Return the contents of a YAML file of the Zoo in a form that a trip through JSON leaves equal."""
    return json.loads(json.dumps(yaml.load(text, InertLoader), default=repr), parse_constant=str)


def settings_of(args: dict[str, Any], hyperparams: dict[str, Any]) -> Settings:
    """
    Join a run's hyperparameters and its decisive flags.

    :param args: The contents of its ``args.yml``
    :param hyperparams: The contents of its ``config.yml``, where the length is the file's even if ``-n`` was given
    """
    length = args["n_timesteps"] if args.get("n_timesteps", 0) > 0 else float(hyperparams["n_timesteps"])
    flags = {f"--{name.replace('_', '-')}": args.get(name) for name in DECISIVE_FLAGS}
    return hyperparams | {"n_timesteps": int(length)} | flags


def differing_keys(all_settings: Sequence[Settings]) -> list[str]:
    """Return the keys on which the settings disagree."""
    first, keys = all_settings[0], sorted(set().union(*all_settings))
    return [key for key in keys if any(other.get(key, ...) != first.get(key, ...) for other in all_settings)]
