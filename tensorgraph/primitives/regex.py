"""RE2's regular expressions, which TensorFlow uses, on Python's engine."""

import functools
import itertools
import re
import sys
import unicodedata

from tensorgraph.graph.errors import OperandError

_POSIX = {
    "alnum": "0-9A-Za-z", "alpha": "A-Za-z", "ascii": r"\x00-\x7f", "blank": r"\t ",
    "digit": "0-9", "graph": "!-~", "lower": "a-z", "print": " -~", "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ", "upper": "A-Z", "word": "_0-9A-Za-z", "cntrl": r"\x00-\x1f\x7f", "xdigit": "0-9A-Fa-f",
}  # fmt: skip
_PERL = {
    "d": "0-9", "s": r"\t\n\f\r ", "w": _POSIX["word"], "D": r"\x00-/:-\U0010ffff",
    "S": r"\x00-\x08\v\x0e-\x1f!-\U0010ffff", "W": r"\x00-/:-@\[-^`{-\U0010ffff",
}  # fmt: skip
_CLASS, _ESCAPE = r"\\[pP](?:\{\w+\}|\w)|\\[dswDSW]", r"\\x\{[0-9a-fA-F]+\}|\\."
_BRACKETS = r"\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]"
_OUTSIDE = re.compile(rf"\\Q.*?(?:\\E|\Z)|({_CLASS})|{_ESCAPE}|{_BRACKETS}|\$|\{{(?=,)|[^\x00-\x7f]", re.DOTALL)
_INSIDE = re.compile(rf"({_CLASS}|\[:\w+:\])(-?)|{_ESCAPE}|[\[&|~]", re.DOTALL)


@functools.lru_cache(256)
def compiled(pattern: str) -> re.Pattern[str]:
    multiline = re.match(r"\(\?\w*m", pattern)

    def translate(match: re.Match[str]) -> str:
        token = match[0]
        if token == r"\z" or token == "$":  # Python's `$` also matches in front of a last newline.
            return "$" if multiline and token == "$" else r"\Z"
        if token.startswith(r"\Q"):
            return re.escape(token[2:].removesuffix(r"\E"))
        if token.startswith("["):
            text = "[" + _INSIDE.sub(_inside, token[1:])
        else:
            text = f"[{_members(token)}]" if match[1] else _literal(token)
        return text if token.isascii() else f"(?u:{text})"  # So that (?i) reaches beyond ASCII.

    try:
        return re.compile(_OUTSIDE.sub(translate, pattern), re.ASCII)
    except re.error as error:
        raise OperandError(f"Invalid pattern {pattern!r}: {error.msg}.") from None


def _inside(match: re.Match[str]) -> str:
    """What stands for a token between brackets. A hyphen after a class is itself, and starts no range."""
    return _members(match[1]) + re.escape(match[2]) if match[1] else _literal(match[0])


def _members(token: str) -> str:
    """The characters of a named class, as they are written between brackets."""
    if token.startswith("[:"):
        if token[2:-2] not in _POSIX:
            raise re.error(f"unknown class {token}")
        return _POSIX[token[2:-2]]
    return _PERL.get(token[1]) or _category(token[2:].strip("{}"), token[1] == "p")


def _literal(token: str) -> str:
    if token.startswith(r"\x{"):
        return f"\\U{int(token[3:-1], 16):08x}"
    return token if len(token) > 1 else re.escape(token)


@functools.cache
def _category(name: str, wanted: bool) -> str:
    runs = itertools.groupby(range(sys.maxunicode + 1), lambda c: unicodedata.category(chr(c)).startswith(name))
    spans = [(inside, list(run)) for inside, run in runs]
    if len(spans) == 1:
        raise re.error(f"{name} is not a general category such as L or Lu, and scripts are not supported")
    return "".join(f"\\U{run[0]:08x}-\\U{run[-1]:08x}" for inside, run in spans if inside == wanted)


def replace(text: str, pattern: str, rewrite: str, everywhere: bool) -> str:
    """`rewrite` names the whole match as \\0, and groups as \\1 to \\9."""
    last_end = -1

    def rewritten(match: re.Match[str]) -> str:
        nonlocal last_end
        if match.end() == last_end:  # RE2 passes over an empty match that touches the one before.
            return ""
        last_end = match.end()
        return re.sub(r"\\([0-9\\])", lambda m: "\\" if m[1] == "\\" else match[int(m[1])] or "", rewrite)

    try:
        return compiled(pattern).sub(rewritten, text, count=0 if everywhere else 1)
    except IndexError:
        raise OperandError(f"The rewrite {rewrite!r} names a group that {pattern!r} lacks.") from None
