"""Which incidents the `exclude` setting names."""

from fnmatch import fnmatchcase

from orca_pipeline.errors import InputError
from orca_pipeline.stages.flags import Case, all_cases
from orca_pipeline.stages.pipeline import Pipeline


def excluded_cases(pipeline: Pipeline) -> set[Case]:
    """A pattern that matches nothing is an error: a misspelt one would let a bad incident into a revision."""
    cases = list(all_cases(pipeline))
    excluded: set[Case] = set()
    for pattern in pipeline.settings.exclude:
        if not (matched := {case for case in cases if _matches(pattern, case)}):
            example = f"; an id is like {cases[0].label!r}" if cases else ""
            raise InputError(
                f"{pattern!r} matches no incident or flag in {', '.join(pipeline.recordings)}{example}", place="exclude"
            )
        excluded |= matched
    return excluded


def _matches(pattern: str, case: Case) -> bool:
    names = [case.incident.id, case.incident.fault]
    if "/" in pattern:
        names += [f"{case.recording}/{name}" for name in names]
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)
