"""The stage that audits a revision, once for as long as it passes."""

from dataclasses import replace
from pathlib import Path

from orca_pipeline.publishing.audit.report import AuditReport, CheckName
from orca_pipeline.stages.cache import Result, Stage, Step
from orca_pipeline.stages.flags import RESULT_FILE
from orca_pipeline.stages.pipeline import Pipeline
from orca_pipeline.stages.revision import open_revision

AUDIT = Stage("audit", __name__, ("publishing.audit",))


def audit(pipeline: Pipeline, revision: Step) -> Step:
    """Keyed by the revision's own step, so that both can be declared before either has run."""

    def work(out: Path) -> None:
        from orca_pipeline.publishing.audit.run import audit_revision

        written = open_revision(pipeline, revision.require())
        audit_revision(written, working=pipeline.progress.working).save(out / RESULT_FILE)

    # A failure is never reused, or the next build would find nothing to do, and succeed.
    return replace(
        pipeline.step(AUDIT, None, {"dataset_revision": revision.key}, work),
        is_usable=lambda result: not failed_gates(pipeline, read_audit(result)),
    )


def read_audit(result: Result) -> AuditReport:
    return AuditReport.load(result.folder / RESULT_FILE)


def failed_gates(pipeline: Pipeline, report: AuditReport) -> list[CheckName]:
    return [check.name for check in report.failed_gates(leaks_are_kept=pipeline.settings.leaks == "keep")]
