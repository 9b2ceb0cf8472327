"""Templates of log lines, error texts and span names: the text with `<*>` for whatever varies."""

import re
from collections import defaultdict
from collections.abc import Sequence

WILDCARD = "<*>"
_CHARACTERS_READ = 240
_WORDS_KEPT = 16
_VALUES_OF_A_VARIABLE = 3
_WORDS_OF_A_STATEMENT = 3

_TOKEN = re.compile(r"<\*>|\w+|\W")
_LIST_OF_WILDCARDS = re.compile(r"<\*>(?:[\s,'\"]*<\*>)+")
_ACCESS_LINE = re.compile(r'HTTP/<\*>"? ')


def masked(column: str) -> str:
    """SQL that puts a wildcard for each word that holds a digit, and for all that a long text has past its start."""
    # The added digit makes a wildcard of the word that was cut.
    cut = f"left({column}, {_CHARACTERS_READ}) || '0'"
    start = f"CASE WHEN length({column}) > {_CHARACTERS_READ} THEN {cut} ELSE {column} END"
    return rf"regexp_replace({start}, '(?:\w[\w.:@-]*)?\d(?:[\w.:@-]*\w)?', '{WILDCARD}', 'g')"


def http_status(column: str) -> str:
    """SQL for an access line's status, the one number that makes it another statement."""
    status = rf"""regexp_extract({column}, 'HTTP/[\d.]+"? (\d\d\d)\b', 1)"""
    return f"CASE WHEN contains({column}, ' HTTP/') THEN {status} ELSE '' END"


def shorten(masked_text: str, status: str = "") -> str:
    """The part of a masked text that identifies its statement."""
    if status and (protocol := _ACCESS_LINE.search(masked_text)):
        return f"{masked_text[: protocol.end()]}{status}{WILDCARD}"
    tokens = _TOKEN.findall(_LIST_OF_WILDCARDS.sub(WILDCARD, masked_text))
    words = [position for position, token in enumerate(tokens) if token[0].isalnum()]
    if len(words) > _WORDS_KEPT:
        tokens[words[_WORDS_KEPT] :] = [WILDCARD]
    return _LIST_OF_WILDCARDS.sub(WILDCARD, "".join(tokens))


def generalise(texts: Sequence[str]) -> list[str]:
    """Each text's template: a word becomes a wildcard where several texts differ in that word alone."""
    current = [tuple(_TOKEN.findall(text)) for text in texts]
    while True:
        alike: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
        for tokens in set(current):
            if sum(token[0].isalpha() for token in tokens) > _WORDS_OF_A_STATEMENT:
                for position, token in enumerate(tokens):
                    if token[0].isalpha() or token == WILDCARD:
                        alike[(*tokens[:position], WILDCARD, *tokens[position + 1 :])].add(tokens)
        merged: dict[tuple[str, ...], tuple[str, ...]] = {}
        for template, members in sorted(alike.items(), key=lambda entry: (-len(entry[1]), entry[0])):
            if len(members) >= _VALUES_OF_A_VARIABLE:
                merged |= {member: template for member in members if member != template and member not in merged}
        if not merged:
            return ["".join(tokens) for tokens in current]
        current = [merged.get(tokens, tokens) for tokens in current]


def as_regex(template: str) -> str:
    """A regular expression, for DuckDB, that matches the template's texts in full."""
    pieces = (re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", piece) for piece in template.split(WILDCARD))
    return "(?s)" + ".*".join(pieces)


def matches(template: str, text: str) -> bool:
    """By plain search: Python's regular expressions can take exponential time over many wildcards."""
    first, *rest = template.split(WILDCARD)
    if not rest or not text.startswith(first):
        return text == template
    position = len(first)
    for piece in rest[:-1]:
        if (found := text.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return text[position:].endswith(rest[-1])
