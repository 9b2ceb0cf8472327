"""Names from jobs and tasks, as they are shown on a terminal, a page or a figure."""


def printable(text: str) -> str:
    """On one line, with nothing that a terminal would obey."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
