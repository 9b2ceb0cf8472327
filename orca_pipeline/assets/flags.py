"""The assets partitioned by flag. They are one step of a run, because each step costs Dagster's overhead."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from orca_pipeline.assets.markdown import table
from orca_pipeline.assets.recordings import SIGNALS
from orca_pipeline.assets.stage_asset import FLAG, Check, Metadata, Report, Results, StageAsset, Verdict, define
from orca_pipeline.curation.evidence import Item
from orca_pipeline.stages import flags
from orca_pipeline.stages.cache import Stage, Step
from orca_pipeline.stages.flags import RESULT_FILE, Case, cases_of, read_evidence, read_findings
from orca_pipeline.stages.pipeline import Pipeline

STEP_NAME = "curation"

LEFT_EVIDENCE = Check("left_evidence", "Every incident of the flag left evidence. One that did not makes no task.")
HAS_NO_WARNING = Check("has_no_warning", "Curation has no doubt about any incident, such as whom it blames.")

_ITEM_COLUMNS = ("incident", "service", "pattern", "change", "baseline", "observed", "unit", "onset (UTC)")


def _by_incident(step: Callable[[Pipeline, Case], Step]) -> Callable[[Pipeline, str], dict[str, Step]]:
    return lambda pipeline, flag: {case.label: step(pipeline, case) for case in cases_of(pipeline, flag)}


def _families_by_recording(pipeline: Pipeline, flag: str) -> dict[str, Step]:
    names = sorted({case.recording for case in cases_of(pipeline, flag)})
    return {name: flags.metric_families(pipeline, name, flag) for name in names}


def _strongest_first(items: Mapping[str, Iterable[Item]]) -> list[tuple[str, Item]]:
    """Each incident's strongest, then each one's second, so that a short preview shows them all."""
    ranked = [
        (rank, label, item)
        for label, own in items.items()
        for rank, item in enumerate(sorted(own, key=lambda item: -item.strength))
    ]
    return [(label, item) for _, label, item in sorted(ranked, key=lambda row: row[0])]


def _report_findings(_: Pipeline, results: Results) -> Report:
    findings = {label: read_findings(result) for label, result in results.items()}
    items = _strongest_first({label: found.items for label, found in findings.items()})
    excluded = _strongest_first({label: found.excluded for label, found in findings.items()})
    rows = ((label, i.service, i.pattern, i.change, i.baseline, i.observed, i.unit, i.onset) for label, i in items)
    return Report(
        {
            "incidents": len(findings),
            "patterns tested": sum(found.tested for found in findings.values()),
            "items": len(items),
            "items excluded": len(excluded),
            "preview": table(_ITEM_COLUMNS, rows),
            "excluded": table(
                # The description tells apart two errors of one operation, of which only one may be the fault's.
                ("incident", "what", "why"),
                ((label, i.description, i.attribution_reason) for label, i in excluded),
            ),
        }
    )


def _report_symptoms(_: Pipeline, results: Results) -> Report:
    rows = [
        (label, symptom.route, symptom.symptom_type, f"{symptom.share or 0:.0%}", symptom.period.start)
        for label, result in results.items()
        for symptom in read_findings(result).symptoms
    ]
    preview = table(("incident", "route", "symptom", "of requests", "from (UTC)"), rows)
    return Report({"incidents": len(results), "symptoms": len(rows), "preview": preview})


def _report_families(_: Pipeline, results: Results) -> Report:
    from orca_pipeline.curation.families import Families

    rows = [
        (name, family.name, family.service, len(family.items), family.layer, family.labelled_by)
        for name, result in results.items()
        for family in Families.load(result.folder / RESULT_FILE).families
    ]
    return Report(
        {
            "families": len(rows),
            "preview": table(("recording", "family", "service", "items", "layer", "labelled by"), rows),
        }
    )


def _report_rubrics(_: Pipeline, results: Results) -> Report:
    evidence = {label: read_evidence(result) for label, result in results.items()}
    rejected = [(label, found.reason) for label, found in evidence.items() if found.status == "rejected"]
    warnings = [(label, warning) for label, found in evidence.items() for warning in found.warnings]
    rows = (
        (label, e.status, len(e.items), e.onset, ", ".join(s.service for s in e.suspects[:3]), e.description)
        for label, e in evidence.items()
    )
    metadata: Metadata = {
        "accepted": len(evidence) - len(rejected),
        "rejected": len(rejected),
        "preview": table(("incident", "status", "items", "onset (UTC)", "first suspects", "description"), rows),
        "rejects": table(("incident", "reason"), rejected),
        "warnings": table(("incident", "warning"), warnings),
    }
    verdicts = {
        LEFT_EVIDENCE: Verdict(not rejected, f"{len(evidence) - len(rejected)} of {len(evidence)} left evidence."),
        HAS_NO_WARNING: Verdict(not warnings, f"Warnings: {len(warnings)}."),
    }
    return Report(metadata, verdicts)


def _report_questions(_: Pipeline, results: Results) -> Report:
    from orca_pipeline.tasks.rca.questions import Questions

    rows = [
        (label, question.difficulty, question.text)
        for label, result in results.items()
        for question in Questions.load(result.folder / RESULT_FILE).questions
    ]
    return Report({"questions": len(rows), "preview": table(("incident", "difficulty", "complaint"), rows)})


def _search(stage: Stage, description: str, report: Callable[[Pipeline, Results], Report]) -> StageAsset:
    return StageAsset(stage, description, FLAG, (SIGNALS,), _by_incident(partial(flags.search, stage)), report)


ERROR_TRACES = _search(flags.ERROR_TRACES, "Calls that failed, slowed, vanished or multiplied.", _report_findings)
ERROR_LOGS = _search(flags.ERROR_LOGS, "Log statements that were new, raised or missing.", _report_findings)
METRIC_CHANGES = _search(flags.METRIC_CHANGES, "Series that changed, each with its onset.", _report_findings)
FRONTEND_SYMPTOMS = _search(flags.FRONTEND_SYMPTOMS, "What users could notice, route by route.", _report_symptoms)
METRIC_FAMILIES = StageAsset(
    flags.METRIC_FAMILIES,
    "The changed series in families, each with its signal layer.",
    FLAG,
    deps=(METRIC_CHANGES,),
    steps=_families_by_recording,
    report=_report_families,
)
RUBRICS = StageAsset(
    flags.RUBRICS,
    "Each incident's ground truth, accepted or rejected with the reason.",
    FLAG,
    deps=(ERROR_TRACES, ERROR_LOGS, METRIC_CHANGES, FRONTEND_SYMPTOMS, METRIC_FAMILIES),
    steps=_by_incident(flags.rubric),
    report=_report_rubrics,
    checks=(LEFT_EVIDENCE, HAS_NO_WARNING),
)
QUESTIONS = StageAsset(
    flags.QUESTIONS,
    "Complaints about each incident, at the three difficulties.",
    FLAG,
    deps=(RUBRICS,),
    steps=_by_incident(flags.questions),
    report=_report_questions,
)
FOR_A_FLAG = (ERROR_TRACES, ERROR_LOGS, METRIC_CHANGES, FRONTEND_SYMPTOMS, METRIC_FAMILIES, RUBRICS, QUESTIONS)

DEFINITIONS = [define(STEP_NAME, "curation", FOR_A_FLAG)]
