"""What the sub-commands that open a trained model share. Importing it does not load PyTorch."""

import argparse
import ast
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_maxent.checks import check_env_kwargs
from sb3_maxent.saving.files import NO_SPACE, check_not_taken

SKILL_HELP = "the skill of a DIAYN model (default: the saved one, or 0)"


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add ``path`` and ``--skill``."""
    parser.add_argument(
        "path",
        type=Path,
        metavar="RUN_FOLDER",
        help="a Zoo run such as logs/sql/Pendulum-v1_1, a model's zip such as its best_model.zip, or a folder of checkpoints",
    )
    parser.add_argument("--skill", type=int, help=SKILL_HELP)


def add_env_arguments(parser: argparse.ArgumentParser) -> None:
    """Add ``--env``, ``--env-kwargs`` and ``--gym-packages``."""
    parser.add_argument("--env", help="the environment's id (default: the run's; a zip outside a run needs it)")
    parser.add_argument(
        "--env-kwargs", action=EnvKwargs, nargs="+", default=[], metavar="KEY:VALUE", help="override the run's, as in g:5.0"
    )
    parser.add_argument(
        "--gym-packages",
        nargs="+",
        action="extend",
        default=[],
        metavar="MODULE",
        help="import these to register environments",
    )


def add_output_arguments(parser: argparse.ArgumentParser, about: str, **options: Any) -> None:
    """Add ``--output`` and ``--overwrite``."""
    parser.add_argument("-o", "--output", **{"type": Path, "help": about, **options})
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def open_env(args: argparse.Namespace, model: Path, **env_kwargs: Any) -> closing:
    """Make the env of a model's run, as ``add_env_arguments`` lets the user change it."""
    from sb3_maxent.zoo.playing import make_run_env

    return closing(make_run_env(model.parent, args.env, env_kwargs | dict(args.env_kwargs), args.gym_packages))


class EnvKwargs(argparse.Action):
    """Collects the pairs of every ``--env-kwargs``."""

    words: tuple[str, ...] = ()

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        self.words += tuple(values)
        try:
            check_env_kwargs("--env-kwargs", self.words)
            namespace.env_kwargs = list(map(key_and_value, self.words))
        except ValueError as error:
            parser.error(str(error))


def key_and_value(pair: str) -> tuple[str, Any]:
    """A value that is not a Python literal is text."""
    key, colon, value = pair.partition(":")
    if not colon:
        raise ValueError(f"{pair!r} has no colon. Write KEY:VALUE, as in g:5.0")
    try:
        return key, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return key, value


def existing_path(path: Path) -> Path:
    """Refuse a wrong path before the slow imports. As in SB3's ``load``, the ``.zip`` may be left out."""
    for candidate in (path.expanduser(), Path(f"{path}.zip").expanduser()):
        if candidate.exists():
            return candidate
    raise ValueError(f"{path} does not exist. Pass a model's zip or a Zoo run folder, such as logs/sql/Pendulum-v1_1.")


def output_file(args: argparse.Namespace, model: Path, stem: str, suffixes: Sequence[str]) -> Path:
    """``--output`` if it names a file. Otherwise ``stem`` with the first suffix, in that folder or beside the model."""
    output = model.parent if args.output is None else args.output.expanduser()
    if output.is_dir() or not output.suffix:
        output /= f"{stem}{'' if args.skill is None else f'_skill{args.skill}'}{suffixes[0]}"
    if output.suffix.lower() not in suffixes:
        raise ValueError(f"{output} is the wrong kind of file. Name one that ends in {' or '.join(suffixes)}.")
    return check_not_taken(output, args.overwrite)


def check_device(name: str | None) -> None:
    """Refuse a ``--device`` that PyTorch does not know."""
    from stable_baselines3.common.utils import get_device

    try:
        get_device(name or "auto")
    except RuntimeError:
        raise ValueError(f"{name!r} is not a device. Pass --device cpu, cuda or auto.") from None


@contextmanager
def one_line_errors() -> Iterator[None]:
    """End the command with one line for what a user can put right, and with a traceback for anything else."""
    try:
        yield
    except ModuleNotFoundError as error:
        sys.exit(f"The module {error.name} is missing. Install it, or run this command in the folder that holds it.")
    except gym.error.UnregisteredEnv as error:
        sys.exit(f"{error} Check its id, and name the package that registers it with --gym-packages.")
    except (ValueError, OSError, ImportError, gym.error.Error) as error:
        if isinstance(error, OSError) and error.errno in NO_SPACE and error.filename:
            sys.exit(f"Cannot write to {error.filename}: {error.strerror}. Make room, and run the same command again.")
        sys.exit(" ".join(line.strip() for line in str(error).splitlines()))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
