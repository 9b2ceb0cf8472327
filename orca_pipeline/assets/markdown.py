"""Previews for the Dagster UI. Telemetry is untrusted, so every cell is escaped."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime

import dagster as dg

from orca_pipeline.untrusted import markdown_text

_MOST_ROWS = 25
_LONGEST_CELL = 160
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


def cell(value: object) -> str:
    if isinstance(value, datetime):
        value = f"{value:%Y-%m-%d %H:%M:%S}"
    elif isinstance(value, float):
        value = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    elif isinstance(value, int):
        value = f"{value:,}"
    text = " ".join(("" if value is None else str(value)).split())
    text = text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "…"
    return markdown_text(text, _PUNCTUATION)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> dg.MarkdownMetadataValue:
    every_row = list(rows)
    if not every_row:
        return dg.MarkdownMetadataValue("None.")
    lines = [header, ["---"] * len(header), *([cell(value) for value in row] for row in every_row[:_MOST_ROWS])]
    rest = f"\n\nAnd {len(every_row) - _MOST_ROWS:,} more." if len(every_row) > _MOST_ROWS else ""
    return dg.MarkdownMetadataValue("\n".join(f"| {' | '.join(line)} |" for line in lines) + rest)
