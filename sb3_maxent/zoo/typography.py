"""The characters that word processors and web pages put in place of plain ones."""

import re

INVISIBLE = "\u200b\ufeff"
BLANKS = f"\t\u00a0\u202f{INVISIBLE}"
DASHES = "\u2212\u2013"
SINGLE_QUOTES, DOUBLE_QUOTES = "\u2018\u2019", "\u201c\u201d"

_PLAIN = str.maketrans(f"\u00a0\u202f{DASHES}{SINGLE_QUOTES}{DOUBLE_QUOTES}", "  --''\"\"", INVISIBLE)
_VISIBLE = str.maketrans("", "", INVISIBLE)
_PYTHON_PARTS = re.compile(
    r"""(?P<string>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
    r"""|\u201c(?P<double>[^\u201c\u201d"]*)[\u201d"]|\u2018(?P<single>[^\u2018']*?)[\u2019'](?!\w)"""
    r"|[^\x00-\x7f]"
)


def plain(text: str) -> str:
    """Replace every such character. This suits names and numbers, but would change a path."""
    return text.translate(_PLAIN)


def letters(name: object) -> str:
    """Return a name without its letter case and separators, which do not tell two names apart."""
    return re.sub(r"[-_\s]", "", plain(str(name))).lower()


def visible(text: str) -> str:
    """Remove zero-width spaces and byte-order marks."""
    return text.translate(_VISIBLE)


def plain_python(code: str) -> str:
    """Replace such characters in Python text, except inside its strings."""

    def replace(part: re.Match[str]) -> str:
        if part.lastgroup == "string":
            return part[0]
        return plain(part[0][0]) + part[part.lastgroup] + plain(part[0][-1]) if part.lastgroup else plain(part[0])

    return _PYTHON_PARTS.sub(replace, code)
