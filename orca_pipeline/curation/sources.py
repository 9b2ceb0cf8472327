"""Which of an incident's changes in traces and logs start something, and which are only passed on."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from orca_pipeline.curation.detection import Verdict
from orca_pipeline.curation.episodes import Pattern


def find_sources(verdicts: Sequence[Verdict], calls: Sequence[tuple[Pattern, Pattern]]) -> set[Pattern]:
    """The patterns whose change no other change in the same episodes accounts for."""
    own = [verdict for verdict in verdicts if verdict.attribution in ("signal", "shared")]
    failures = [each for each in own if each.probe.kind == "error" and each.probe.starts_failure]
    vanished = {each.probe.pattern for each in own if each.probe.kind == "fewer"}
    multiplied = {each.probe.pattern for each in own if each.probe.kind in ("more", "rate_up")}
    cuts = [
        each for each in own if each.probe.kind == "fewer" and each.probe.direct and each.probe.anchor not in vanished
    ]
    callees: dict[str, set[str]] = defaultdict(set)
    for caller, callee in calls:
        callees[caller.service].add(callee.service)

    def is_passed_on(verdict: Verdict) -> bool:
        """By an error, or by a service further down that also broke off its work."""
        service = (verdict.probe.anchor or verdict.probe.pattern).service
        below = _reachable(service, callees) - {service}
        deeper = [cut for cut in cuts if cut.probe.anchor and cut.probe.anchor.service in below]
        return any(np.isin(verdict.episodes, other.episodes).mean() >= 0.5 for other in failures + deeper)

    additions = [each for each in own if each.probe.kind in ("more", "rate_up") and each.probe.anchor not in multiplied]
    failing_services = {each.probe.pattern.service for each in failures}
    return {
        *(each.probe.pattern for each in cuts if not is_passed_on(each)),
        *(
            each.probe.pattern
            for each in additions
            if each.probe.pattern.service in failing_services or not is_passed_on(each)
        ),
    }


def _reachable(service: str, callees: dict[str, set[str]]) -> set[str]:
    reached = [service]
    for caller in reached:
        reached += callees[caller].difference(reached)
    return set(reached)
