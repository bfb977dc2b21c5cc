"""Read YAML as people type and paste it, within limits that no real file comes near, and write an entry as YAML."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from charset_normalizer import from_path
from ruamel.yaml import YAML, MappingNode, ScalarNode, YAMLError, composer, constructor, error, reader
from torch import nn

from sb3_maxent.zoo.cleaning import EVALUATED_KEYS
from sb3_maxent.zoo.values import BOOLEANS, DOTTED_THOUSAND, INVISIBLE, DottedThousand, plain

MAX_BYTES = MAX_ALIASED_CHARACTERS = 1_000_000
MAX_DEPTH = 50
# Latin-1 stands for every code page: it decodes any bytes, so that a comment in one does no harm.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "latin_1"]
# On charset-normalizer's scale, text full of symbols stays below this, and UTF-16 mistaken for UTF-8 is at 4.
MAX_MESS = 3

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(?P<exponent>[eE][-+]?\d+)?$")
ESCAPED_WINDOWS_PATH = re.compile(r'"([A-Za-z]:|\.\.?)\\[^\\/]')
_BLANK = f"[ \t\u00a0\u202f{INVISIBLE}]"
_VALUE_END = rf"(?={_BLANK}*(?:[,:\]}}#\r]|$))"
# Where typographic characters are syntax. A curly quote closes a text only where a value can end: it is also the apostrophe.
_SYNTAX = re.compile(
    rf"""
    (?P<fence>^```\w*) | (?P<comment>(?<!\S)\#[^\r\n]*)
    | (?P<separator> ^(?:{_BLANK}|[-\u2212\u2013](?={_BLANK}))* | [:,\[{{]{_BLANK}* | {_BLANK}+{_VALUE_END} )
      (?P<quoted>
        [\u2018\u2019].*?[\u2018\u2019']{_VALUE_END} | '[^'\n]*[\u2018\u2019](?={_BLANK}*\r?$) | '(?:[^']|'')*'
        | [\u201c\u201d].*?[\u201c\u201d"]{_VALUE_END} | "[^"\n]*[\u201c\u201d](?={_BLANK}*\r?$) | "(?:\\.|[^"\\])*"
      )?
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


class Document(NamedTuple):
    """What a file holds, and those of its top-level keys that define a YAML anchor."""

    contents: Any
    anchor_holders: Collection[str] = ()


class Refusal(Exception):
    """Its arguments are a problem with its remedy, and the number of its line, counted from 0."""


def read_yaml(path: Path) -> Document:
    """Return a file's contents, in which numbers mean what they look like. Whatever could be misread is refused."""
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, and a hyperparameter file may have {MAX_BYTES:,}. Is it the right file?")
    decoded = from_path(path, cp_isolation=ENCODINGS, threshold=MAX_MESS, preemptive_behaviour=False).best()
    if decoded is None:
        raise ValueError(f"{path} is not text in an encoding that can be recognized. Save the file as UTF-8.")
    loader: Any = YAML(typ="safe", pure=True)
    loader.Composer, loader.Constructor, loader.max_depth = _Composer, _Constructor, MAX_DEPTH
    loader.composer.is_guessed = not (decoded.bom or decoded.encoding == "utf_8")
    try:
        loader.composer.text = text = _SYNTAX.sub(_plain_syntax, str(decoded))
        return Document(loader.load(text), loader.composer.anchor_holders)
    except Refusal as refusal:
        problem, line = refusal.args
    except composer.MaxDepthExceededError as cause:
        problem, line = _Composer.TOO_DEEP, cause.problem_mark.line
    except error.MarkedYAMLError as cause:
        problem, line = f"{cause.problem}. Write each key once, as `key: value`, evenly indented", cause.problem_mark.line
    except reader.ReaderError as cause:
        problem, line = "A character here is no text. Save the file as UTF-8", text.count("\n", 0, cause.position)
    except (YAMLError, ValueError, LookupError, TypeError, AttributeError) as cause:  # a tag such as !!bool can raise any
        raise ValueError(f"{path} is not a YAML file that can be read: {cause}") from None
    raise ValueError(f"{path}, line {line + 1}: {problem}.")


def _plain_syntax(match: re.Match[str]) -> str:
    """Tabs, curly quotes and the like become plain where they are syntax, and are kept inside a value's text."""
    if match["separator"] is None:
        return re.sub("[\x80-\x9f]", "", match["comment"] or "")  # YAML forbids these even there
    if not (quoted := match["quoted"] or "") and match[0].isascii():  # most matches, and a file can have a million
        return match[0].expandtabs(4)
    if ESCAPED_WINDOWS_PATH.match(plain(quoted)):
        problem = "In double quotes a backslash starts an escape. Put a Windows path in single quotes"
        raise Refusal(problem, match.string.count("\n", 0, match.start()))
    return plain(match["separator"]).expandtabs(4) + plain(quoted[:1]) + quoted[1:-1] + plain(quoted[-1:])


def _plain_scalar(text: str) -> str:
    """Respell a value without quotes, so that YAML 1.2 reads it as it was meant."""
    if text.lower() in BOOLEANS:  # the Zoo's YAML 1.1 has yes and no
        return str(BOOLEANS[text.lower()])
    if not (match := NUMBER.match(plain(text))):
        return re.sub(f"[{INVISIBLE}]", "", text)
    if not match["exponent"]:
        return match[0]
    # Nothing says which arguments of an environment or a callback are counts, so 1e4 must do as one.
    number = float(match[0])
    return repr(int(number) if number.is_integer() and abs(number) < 2**53 else number)


def _levels(node: Any) -> Iterator[list[Any]]:
    """Yield a node, then its children, then theirs, with aliases written out."""
    level = [node]
    while level:
        yield level
        items = [item for parent in level if not isinstance(parent, ScalarNode) for item in parent.value]
        level = [child for item in items for child in (item if isinstance(item, tuple) else [item])]


class _Composer(composer.Composer):
    """Checks each node as it is read, before any alias is expanded."""

    TOO_DEEP = f"Values and aliases are nested more than {MAX_DEPTH} levels deep. Flatten them"
    text = ""
    is_guessed = False  # whether the encoding is
    aliased_characters = 0

    def __init__(self, loader: YAML) -> None:
        super().__init__(loader)
        self.anchor_holders: set[str] = set()

    def compose_node(self, parent: Any, index: Any) -> Any:
        n_anchors, self.line = len(self.anchors), self.parser.peek_event().start_mark.line
        node = super().compose_node(parent, index)
        if self.depth == 1 and isinstance(index, ScalarNode) and len(self.anchors) > n_anchors:
            self.anchor_holders.add(index.value)
        return node

    def return_alias(self, node: Any) -> Any:
        if node.end_mark is None:
            raise Refusal(f"The alias *{node.anchor} is inside the value that it stands for. Remove it", self.line)
        for depth, level in enumerate(_levels(node), self.depth):
            self.aliased_characters += sum(2 + (len(part.value) if isinstance(part, ScalarNode) else 0) for part in level)
            if depth > MAX_DEPTH:
                raise Refusal(self.TOO_DEEP, self.line)
            if self.aliased_characters > MAX_ALIASED_CHARACTERS:
                raise Refusal(f"The aliases stand for more than {MAX_ALIASED_CHARACTERS:,} characters. Use fewer", self.line)
        return node

    def compose_scalar_node(self, anchor: Any) -> Any:
        event = self.parser.peek_event()
        if self.is_guessed and not event.value.isascii():
            raise Refusal("This may be misread, since the encoding is unknown. Save the file as UTF-8", self.line)
        if re.fullmatch(r"\d,0\d\d", self.text[max(event.start_mark.index - 2, 0) : event.end_mark.index]):
            raise Refusal(f"In brackets, the comma before {event.value} starts a new item. Leave it out", self.line)
        if event.style is None and event.tag is None:
            event.value = _plain_scalar(event.value)
        return super().compose_scalar_node(anchor)

    def compose_mapping_node(self, anchor: Any) -> MappingNode:
        """ruamel.yaml finds a repeated key only in a mapping that merges no other."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, ScalarNode)):
            if key.value in seen:
                raise Refusal(f"{key.value!r} is given twice. Remove one", key.start_mark.line)
            seen.add(key.value)
        return node


class _Constructor(constructor.SafeConstructor):
    def construct_yaml_float(self, node: ScalarNode) -> float:
        return DottedThousand(node.value) if DOTTED_THOUSAND.fullmatch(node.value) else super().construct_yaml_float(node)


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_yaml_float)


class _EntryDumper(yaml.SafeDumper):
    """Writes the YAML 1.1 that the Zoo reads, and also puts in quotes a text such as ``1e3``, which is a number to us."""


_EntryDumper.add_implicit_resolver("!number", NUMBER, list("-+.0123456789"))


def yaml_entry(env: str, hyperparams: dict[str, Any]) -> str | None:
    """Return the text of an entry for ``-conf``, or ``None`` if a value, such as a function, cannot be written in YAML."""
    try:
        return yaml.dump({env: {key: plain_value(key, value) for key, value in hyperparams.items()}}, Dumper=_EntryDumper)
    except yaml.YAMLError:
        return None


def plain_value(key: str, value: Any) -> Any:
    """Return a value as an entry holds it: as Python text if it has classes in it and the Zoo evaluates its key."""
    return _as_python(value) if key in EVALUATED_KEYS and "!!python/" in yaml.dump(value) else value


def _as_python(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_as_python(item)}" for key, item in value.items()) + "}"
    if isinstance(value, type):
        in_nn = getattr(nn, value.__name__, None) is value
        return f"nn.{value.__name__}" if in_nn else f"get_class_by_name('{value.__module__}.{value.__name__}')"
    yaml.safe_dump(value)  # raises unless it is plain data
    return repr(value)
