"""The HTML of a review. Every value is escaped, and a page holds all that it shows."""

import base64
import re
from collections.abc import Mapping, Sequence
from functools import cache
from urllib.parse import quote

import jinja2
import yaml

from orca_pipeline.curation.evidence import LAYERS, Item
from orca_pipeline.curation.rubric import leading_items
from orca_pipeline.review import wording
from orca_pipeline.review.dossier import Dossier
from orca_pipeline.untrusted import html_templates

INDEX_FILE = "index.html"
PDF_FILE = "plots.pdf"

_MOST_CHAINS = 3
_MOST_LOGS = 6
_HEADED_LINE = re.compile(r"(?:- \*\*([^*]+)\*\*)?(.*)", re.DOTALL)


def page_file(dossier: Dossier) -> str:
    return f"incidents/{dossier.stem}.html"


def index_page(revision_id: str, dossiers: Sequence[Dossier]) -> str:
    sources = sorted({wording.SOURCES[dossier.evidence.source] for dossier in dossiers})
    return (
        _environment().get_template("index.html.jinja").render(revision=revision_id, dossiers=dossiers, sources=sources)
    )


def incident_page(revision_id: str, dossier: Dossier, svg: bytes | None, reviewed: Mapping[str, Dossier]) -> str:
    """`reviewed` holds, by label, the incidents that have a page to link to."""
    evidence = dossier.evidence
    has_own_rubric = evidence.status == "accepted" and not evidence.supplied_symptoms
    telling = [*dossier.own, *dossier.shared]
    template = _environment().get_template("incident.html.jinja")
    return template.render(
        revision=revision_id,
        dossier=dossier,
        evidence=evidence,
        incident=dossier.incident,
        reviewed=reviewed,
        plots=svg and base64.b64encode(svg).decode(),
        cited={item.id for item in leading_items(evidence.items) if has_own_rubric},
        chains=_distinct_chains(telling),
        logs=[item for item in telling if item.signal == "log" and item.samples][:_MOST_LOGS],
        mechanism=[_HEADED_LINE.findall(line)[0] for line in evidence.mechanism.splitlines() if line.strip()],
    )


def _distinct_chains(items: Sequence[Item]) -> list[Item]:
    """Failed and slow calls first. Leaves out a chain that is only the outer part of one already shown."""
    shown: list[Item] = []
    for item in sorted(
        items, key=lambda item: (item.attribution != "signal", item.change in ("vanished", "multiplied"))
    ):
        chain = item.call_chain
        if chain and not any(other.call_chain[-len(chain) :] == chain for other in shown):
            shown.append(item)
    return shown[:_MOST_CHAINS]


def override_for(dossier: Dossier, item: Item) -> str:
    """An overrides file that drops the item, with the other choices as comments."""

    def flow(value: object) -> str:
        return yaml.safe_dump(value, default_flow_style=True, width=10**6).strip()

    return "\n".join(
        [
            "incidents:",
            f"  {flow([dossier.label])[1:-1]}:",
            f"    drop: {flow([item.id])}",
            f"    # inconclusive: {flow([item.id])}",
            f"    # relabel: {flow({item.id: item.layer})}  # {', '.join(LAYERS)}",
            "    # note: why",
        ]
    )


@cache
def _environment() -> jinja2.Environment:
    environment = html_templates("orca_pipeline.review")
    environment.filters.update(
        figure=wording.figure,
        duration=wording.duration,
        offset=wording.offset,
        stretch=wording.stretch,
        words=wording.words,
        detail=wording.detail,
        origin=wording.ORIGINS.__getitem__,
        source=wording.SOURCES.__getitem__,
        link=lambda dossier: quote(page_file(dossier)),
    )
    environment.globals.update(override_for=override_for, index_file=INDEX_FILE, pdf_file=PDF_FILE)
    return environment
