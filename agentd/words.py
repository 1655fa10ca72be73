"""Splits text into words, and shortens it to a line."""

import re
import shlex

_QUOTED = re.compile(r"""(?P<key>\w[\w-]*=)?(?P<quote>["'])(?P<text>.*?)(?P=quote)(?!\S)|\S+""", re.S)


def split_first(text: str) -> tuple[str, str]:
    """The first word and the rest. Either may be empty."""
    word, rest, *_ = *text.split(maxsplit=1), "", ""
    return word, rest


def split_command(text: str) -> list[str]:
    """As a shell would."""
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def split_words(text: str) -> list[str]:
    """For prose: quotes around a word or a `key=` value group it, and apostrophes and backslashes stay."""
    return [
        (word["key"] or "") + word["text"] if word["quote"] else word[0] for word in _QUOTED.finditer(text)
    ]


def one_line(text: str, length: int) -> str:
    """The start of a text of any size, with single spaces, in at most `length` characters."""
    words = " ".join(text.split(maxsplit=length)[:length])
    return words if len(words) <= length else words[: length - 1] + "…"


def encodable(text: str) -> str:
    """Replaces lone surrogates, which names on disk can hold and no provider accepts."""
    return text.encode(errors="replace").decode()
