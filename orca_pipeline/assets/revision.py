"""The unpartitioned assets, from task specs to the revision."""

from collections import Counter
from collections.abc import Callable, Iterable

import dagster as dg

from orca_pipeline.assets.flags import QUESTIONS, RUBRICS
from orca_pipeline.assets.markdown import table
from orca_pipeline.assets.stage_asset import Check, Metadata, Report, Results, StageAsset, Verdict, define
from orca_pipeline.stages import tasks
from orca_pipeline.stages.cache import Step
from orca_pipeline.stages.gates import grade_stock_answers
from orca_pipeline.stages.pipeline import Pipeline
from orca_pipeline.tasks.rca.task import DIFFICULTIES, Rejection
from orca_pipeline.tasks.rca.writer import INDEX_FILE, TaskIndex

GROUP = "revision"

ORACLE_PASSES = Check("oracle_passes", "Every task's own solution grades 1.", blocking=True)
NO_INCIDENT_FAILS = Check("no_incident_fails", 'The answer "no incident" grades 0, except on controls.', blocking=True)
HAS_TASKS = Check("has_tasks", "The revision holds a task.")


def _by_recording(step: Callable[[Pipeline, str], Step]) -> Callable[[Pipeline, str], dict[str, Step]]:
    return lambda pipeline, _: {name: step(pipeline, name) for name in pipeline.recordings}


def _rejects(rejections: Iterable[Rejection]) -> Metadata:
    by_reason: dict[tuple[str, str], list[str]] = {}
    for rejection in rejections:
        by_reason.setdefault((rejection.stage, rejection.reason), []).append(rejection.subject)
    rows = sorted(((len(subjects), *why, subjects[0]) for why, subjects in by_reason.items()), reverse=True)
    return {"rejected": sum(row[0] for row in rows), "rejects": table(("count", "stage", "reason", "example"), rows)}


def _report_specs(_: Pipeline, results: Results) -> Report:
    planned = [tasks.read_specs(result) for result in results.values()]
    counts = Counter((spec.flag or "(control)", spec.difficulty) for specs in planned for spec in specs.tasks)
    rows = ((flag, *(counts[flag, tier] for tier in DIFFICULTIES)) for flag in sorted({flag for flag, _ in counts}))
    metadata: Metadata = {
        "specs": counts.total(),
        "incidents excluded": sum(len(specs.excluded) for specs in planned),
        "preview": table(("flag", *DIFFICULTIES), rows),
    }
    return Report(metadata | _rejects(rejection for specs in planned for rejection in specs.rejected))


def _report_answers(_: Pipeline, results: Results) -> Report:
    decided = [tasks.read_answers(result) for result in results.values()]
    every_task = [task for answers in decided for task in answers.tasks]
    one_of_each_flag = {task.flag: task for task in every_task}.values()
    rows = (
        (task.complaint, task.reported_styled, ", ".join(cause.fault for cause in task.causes) or "no incident")
        for task in one_of_each_flag
    )
    metadata: Metadata = {
        "tasks": len(every_task),
        "controls": sum(task.is_control for task in every_task),
        "with several causes": sum(len(task.causes) > 1 for task in every_task),
        "preview": table(("complaint", "started", "answer"), rows),
    }
    return Report(metadata | _rejects(r for answers in decided for r in answers.rejected if r.stage == "answers"))


def _report_written(_: Pipeline, results: Results) -> Report:
    written = [task for result in results.values() for task in TaskIndex.load(result.folder / INDEX_FILE).tasks]
    grades = [grade_stock_answers(result.folder) for result in results.values()]

    def verdict(failed: list[str]) -> Verdict:
        named = f"Not so for {len(failed)} of {len(written)} tasks, such as {', '.join(failed[:3])}."
        return Verdict(not failed, named if failed else f"Graded {len(written)} tasks.")

    return Report(
        {"tasks": len(written), "preview": table(("name", "split", "id"), ((t.name, t.split, t.id) for t in written))},
        {
            ORACLE_PASSES: verdict([task for graded in grades for task in graded.oracle_fails]),
            NO_INCIDENT_FAILS: verdict([task for graded in grades for task in graded.no_incident_scores]),
        },
    )


def _report_revision(pipeline: Pipeline, results: Results) -> Report:
    (result,) = results.values()
    revision = tasks.open_revision(pipeline, result)
    counts = revision.manifest.counts
    metadata: Metadata = {
        "revision": revision.id,
        "path": dg.MetadataValue.path(revision.path),
        "review": f"Materialize review_pages for links to the pages, or run: orca-pipeline review {revision.id}",
        "recordings": ", ".join(f"{each.name} ({each.source})" for each in revision.manifest.inputs),
        "tasks": counts.tasks,
        "controls": counts.controls,
        "flags": counts.flags,
        "incidents": counts.incidents,
        "incidents accepted": counts.accepted_incidents,
        "rows of rejected.csv": counts.rejected,
        "preview": table(("split or difficulty", "tasks"), [*counts.by_split.items(), *counts.by_difficulty.items()]),
        "settings": dg.MetadataValue.json(pipeline.settings.for_stages()),
    }
    said = f"It holds {counts.tasks}." if counts.tasks else "It holds none; its rejected.csv says why."
    return Report(metadata, {HAS_TASKS: Verdict(counts.tasks > 0, said)})


TASK_SPECS = StageAsset(
    tasks.TASK_SPECS,
    "The questions crossed with the task matrix: what each agent is told, and when.",
    None,
    deps=(RUBRICS, QUESTIONS),
    steps=_by_recording(tasks.task_specs),
    report=_report_specs,
)
ANSWERS = StageAsset(
    tasks.ANSWERS,
    "Each task's answer key: the causes that it requires, and those that it tolerates.",
    None,
    deps=(TASK_SPECS,),
    steps=_by_recording(tasks.answers),
    report=_report_answers,
)
HARBOR_TASKS = StageAsset(
    tasks.HARBOR_TASKS,
    "Harbor task folders, each with an oracle and an offline verifier.",
    None,
    deps=(ANSWERS,),
    steps=_by_recording(tasks.harbor_tasks),
    report=_report_written,
    checks=(ORACLE_PASSES, NO_INCIDENT_FAILS),
)
DATASET_REVISION = StageAsset(
    tasks.DATASET_REVISION,
    "An immutable folder of tasks, answers and telemetry, named by its content.",
    None,
    deps=(HARBOR_TASKS,),
    steps=lambda pipeline, _: {"revision": tasks.dataset_revision(pipeline)},
    report=_report_revision,
    checks=(HAS_TASKS,),
)
FOR_A_REVISION = (TASK_SPECS, ANSWERS, HARBOR_TASKS, DATASET_REVISION)

DEFINITIONS = [define(asset.stage.name, GROUP, [asset]) for asset in FOR_A_REVISION]
