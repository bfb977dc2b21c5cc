"""YAML as people type and paste it. Curly quotes, tabs and the like count as syntax, but are kept inside a value's text."""

import re
from typing import Any

import yaml

from sb3_maxent.zoo.typography import BLANKS, DASHES, DOUBLE_QUOTES, SINGLE_QUOTES, plain, visible

LOOKALIKES = {character: plain(character) for character in DASHES + SINGLE_QUOTES + DOUBLE_QUOTES} | dict.fromkeys(BLANKS, " ")
# A line's indentation, with the dashes of list items.
MARGIN = re.compile(rf"(?<![^\r\n])(?:[ {BLANKS}]|[-{DASHES}](?=[ {BLANKS}]))+")
CODE_FENCE = re.compile(r"(?<![^\r\n])```\w*")
NUMBER = re.compile(r"[-+]?\.?(\d[\d_.,' ]*([eE][-+]?\d+)?|inf)")
# A curly quote closes a text only where a value can end, because it is also the apostrophe.
VALUE_END = rf"(?=[ {BLANKS}]*(?:[,:\]}}#\r\n\0]))"
CURLY_TEXT = {
    straight: re.compile(
        rf"[{curly}].*?[{curly}{straight}]{VALUE_END}|{straight}[^{straight}\r\n]*[{curly}](?=[ {BLANKS}]*[\r\n\0])", re.DOTALL
    )
    for straight, curly in (("'", SINGLE_QUOTES), ('"', DOUBLE_QUOTES))
}
ESCAPED_WINDOWS_PATH = re.compile(r"([A-Za-z]:|\.\.?)\\[^\\/]")


def refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    """Return an error for a place in the file. ``mark`` is any of PyYAML's, and ``problem`` includes the remedy."""
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class TypedLoader(yaml.SafeLoader):
    """
    PyYAML's scanner finds the syntax with ``peek`` and copies text with ``prefix``. Only ``peek`` sees plain characters.

    :param text: The whole file
    """

    # Unlike PyYAML, allow U+0080 to U+009F, which is how a comment in a foreign code page may have been decoded.
    NON_PRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        super().__init__(CODE_FENCE.sub("", MARGIN.sub(lambda margin: visible(margin[0]).expandtabs(4), text)))
        self.quote_positions: tuple[int, ...] | None = None  # set while quoted text is read

    def peek(self, index: int = 0) -> str:
        character = self.buffer[self.pointer + index]
        is_syntax = self.quote_positions is None or self.pointer + index in self.quote_positions
        return LOOKALIKES.get(character, character) if is_syntax else character

    def scan_flow_scalar(self, style: str) -> yaml.ScalarToken:
        if style == '"' and ESCAPED_WINDOWS_PATH.match(self.buffer, self.pointer + 1):
            raise refusal(
                "In double quotes a backslash starts an escape. Put a Windows path in single quotes", self.get_mark()
            )
        curly = CURLY_TEXT[style].match(self.buffer, self.pointer)
        self.quote_positions = (self.pointer, curly.end() - 1) if curly else (self.pointer,)
        token = super().scan_flow_scalar(style)
        self.quote_positions = None
        return token

    def scan_plain(self) -> yaml.ScalarToken:
        before = self.buffer[max(self.pointer - 2, 0) : self.pointer]
        token = super().scan_plain()
        token.value = plain(token.value) if NUMBER.fullmatch(plain(token.value)) else visible(token.value)
        if re.fullmatch(r"\d,", before) and re.fullmatch(r"0\d\d", token.value):
            problem = f"Inside brackets, the comma before {token.value} starts a new item. Write the number without commas"
            raise refusal(problem, token.start_mark)
        return token
