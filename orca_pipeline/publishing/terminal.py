"""Untrusted text on a terminal."""


def visible(text: str) -> str:
    """Spells out escape codes, line breaks, direction marks and all else that a terminal would act on."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
