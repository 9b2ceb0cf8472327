"""Which of an incident's changes in traces and logs start something, and which are only passed on."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from orca_pipeline.curation.detection import Verdict
from orca_pipeline.curation.episodes import Pattern


def find_sources(verdicts: Sequence[Verdict], calls: Sequence[tuple[Pattern, Pattern]]) -> set[Pattern]:
    """The patterns that came or went with nothing in the same episodes to account for it.

    A caller reacts to what its callees do, so a departure from habit is put down to any error, or to any departure
    in a service further down. Additions inside a call that is itself new are put down to that call.
    """
    own = [verdict for verdict in verdicts if verdict.attribution in ("signal", "shared")]
    # With nothing sure to go on, the likeliest of the doubtful changes still hint at a suspect.
    own = own or [verdict for verdict in verdicts if verdict.attribution == "background"]
    failures = [each for each in own if each.probe.starts_failure]
    multiplied = {each.probe.pattern for each in own if each.probe.kind in ("more", "rate_up")}
    departures = [
        each
        for each in own
        if (each.probe.kind == "fewer" and each.probe.direct)
        or (each.probe.kind == "more" and each.probe.anchor not in multiplied)
        or (each.probe.kind == "rate_up" and not any(_is_anchored(other, each.probe.pattern) for other in own))
    ]
    callees: dict[str, set[str]] = defaultdict(set)
    for caller, callee in calls:
        callees[caller.service].add(callee.service)

    def is_passed_on(verdict: Verdict) -> bool:
        service = _place(verdict)
        below = {other for other in _reachable(service, callees) if service not in _reachable(other, callees)}
        errors = [each for each in failures if _place(each) != service or verdict.probe.kind == "fewer"]
        deeper = [each for each in departures if _place(each) in below]
        return any(np.isin(verdict.episodes, other.episodes).mean() >= 0.5 for other in errors + deeper)

    return {each.probe.pattern for each in departures if not is_passed_on(each)}


def _is_anchored(verdict: Verdict, pattern: Pattern) -> bool:
    return verdict.probe.kind == "more" and verdict.probe.pattern == pattern


def _place(verdict: Verdict) -> str:
    return (verdict.probe.anchor or verdict.probe.pattern).service


def _reachable(service: str, callees: dict[str, set[str]]) -> set[str]:
    reached = [service]
    for caller in reached:
        reached += callees[caller].difference(reached)
    return set(reached)
