"""Untrusted text inside a prompt."""

import re


def fenced(text: str) -> str:
    """The text, unchanged, in a Markdown fence longer than any run of backticks in it, so that it cannot close it."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}untrusted\n{text}\n{fence}"
