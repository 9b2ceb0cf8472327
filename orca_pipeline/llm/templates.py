"""Prompts from the templates in `prompts/`, and the checks that a reply keeps to what it was shown."""

import json
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from pathlib import Path

import jinja2

from orca_pipeline.llm.fencing import fenced

_FIGURE = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]?\d{1,3}\b)?")
# "One" and "two" are left out: they are far more often grammar than measurement.
_SPELT_FIGURE = re.compile(
    r"\b(three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|dozen|hundred|thousand|million|billion|half|twice|triple)"
    r"(?:s|d|fold)?\b"
)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("prompts")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["fenced"] = lambda facts: fenced(facts if isinstance(facts, str) else _as_text(facts))
    return environment


def render(name: str, **values: object) -> tuple[str, str]:
    """A template's `system` and `prompt` blocks. Its `fenced` filter takes text, or anything that JSON can write."""
    template = _environment().get_template(f"{name}.md.jinja")
    system, prompt = ("".join(template.blocks[part](template.new_context(values))) for part in ("system", "prompt"))
    return system.strip(), prompt.strip()


def _as_text(facts: object) -> str:
    return json.dumps(facts, indent=1, ensure_ascii=False)


def figure(value: float | None) -> str:
    """A measurement as a model is shown it, and so as it may quote it."""
    return "none" if value is None else f"{Decimal(f'{value:.4g}'):f}"


def require_shown_figures(texts: Iterable[str], prompt: str, ids: Iterable[str] = ()) -> None:
    """Raises ValueError for a figure that the prompt does not hold. The digits of `ids` count on neither side."""
    written = "\n".join(texts)
    for id_ in ids:
        written, prompt = written.replace(id_, " "), prompt.replace(id_, " ")
    shown = _figures(prompt)
    for value, spelling in _figures(written).items():
        if value not in shown:
            raise ValueError(f"the figure {spelling[:30]!r} is not in what you were shown; quote exactly, or omit it")


def _figures(text: str) -> dict[object, str]:
    text = text.lower()
    in_digits: dict[object, str] = {Decimal(found.replace(",", "")): found for found in _FIGURE.findall(text)}
    return in_digits | {word: word for word in _SPELT_FIGURE.findall(text)}


def require_each_once(answered: Iterable[str], asked: Iterable[str]) -> None:
    """Raises ValueError unless a reply covers exactly the ids that it was asked about."""
    answered, asked = list(answered), list(asked)
    require_known(answered, asked)
    for id_ in asked:
        if answered.count(id_) != 1:
            raise ValueError(f"{id_!r} must be answered once, and is answered {answered.count(id_)} times")


def require_known(cited: Iterable[str], known: Iterable[str]) -> None:
    if unknown := sorted(set(cited) - set(known)):
        raise ValueError(f"{unknown[0][:40]!r} is not the id of anything that you were shown")


def require_length(texts: Iterable[str], longest: int) -> None:
    for text in texts:
        if not 0 < len(one_line(text)) <= longest:
            raise ValueError(f"every text must have 1 to {longest} characters, and one has {len(one_line(text))}")


def one_line(text: str) -> str:
    """A model's text as it is stored, so that it cannot open a section of a page or a prompt."""
    return " ".join(text.split())
