"""Turns Harbor jobs into submission files: one for each board, agent, version, model and effort."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from orca_pipeline.documents import MAX_DOCUMENT_BYTES, Model, read_document, validate, write_atomically
from orca_pipeline.errors import InputError
from orca_pipeline.evaluation.leaderboard.boards import Boards
from orca_pipeline.evaluation.leaderboard.records import Config, RecordedTrial, record_trial
from orca_pipeline.evaluation.leaderboard.submission import (
    MAX_TRIALS,
    UNKNOWN_ORG,
    BoardName,
    Metadata,
    Name,
    Override,
    SourceFilter,
    Submission,
)
from orca_pipeline.evaluation.task_facts import HIDDEN_SUFFIX
from orca_pipeline.evaluation.trials import find_trials, trial_name
from orca_pipeline.identity import digest


class _Display(Model):
    display_name: Name
    display_org: Name


class DisplayNames(Model):
    """ORCA-bench's `display_names.json`."""

    agents: dict[str, _Display] = Field(default_factory=dict)
    models: dict[str, _Display] = Field(default_factory=dict)


class LeftOut(Model):
    trial: str
    reason: str


class Submitted(NamedTuple):
    files: dict[Path, Submission]
    left_out: list[LeftOut]


def submit_jobs(jobs: Sequence[Path], out: Path, boards: Boards | None = None, names: Path | None = None) -> Submitted:
    """Needs no answer. With `boards`, trials of other datasets are left out.

    A file in `out` that came from the same agent and jobs is replaced, and keeps its maintainers' rulings.
    """
    if out.exists() and not out.is_dir():
        raise InputError("not a folder", file=out)
    display = validate(DisplayNames, read_document(names), names) if names else DisplayNames()
    groups: dict[tuple[BoardName, SourceFilter], list[RecordedTrial]] = defaultdict(list)
    trials, left_out = _read(jobs, boards)
    for trial in trials:
        groups[_board(trial), trial.record.source].append(trial)
    earlier = {file: Submission.read(file) for file in sorted(out.glob("*.json")) if _is_submission(file)}
    submissions = [_submission(board, group, display) for (board, _), group in groups.items()]
    replaced = {file: old for file, old in earlier.items() if any(_replaces(new, old) for new in submissions)}
    taken = {file.name for file in out.glob("*.json") if file not in replaced}
    files = {
        out / name: _with_rulings(submission, replaced.values(), display)
        for name, submission in sorted(_named(submissions, taken).items())
    }
    texts = {file: _text(submission, file) for file, submission in files.items()}
    for file, text in texts.items():
        write_atomically(file, text)
    for file in replaced.keys() - files.keys():
        file.unlink()
    return Submitted(files, left_out)


def _read(jobs: Sequence[Path], boards: Boards | None) -> tuple[list[RecordedTrial], list[LeftOut]]:
    trials: dict[str, RecordedTrial] = {}
    left_out = []
    job_configs: dict[Path, Config] = {}
    for folder in sorted({folder for tree in jobs for folder in find_trials(tree)}):
        try:
            trial = record_trial(folder, job_configs)
        except InputError as error:
            where = Path(error.file).name if error.file else None
            reason = "damaged or unfinished: " + ": ".join(filter(None, (where, error.place, error.cause)))
        else:
            if boards and trial.record.task not in boards.listings[_board(trial)].digests:
                reason = "its task is in neither public/ nor hidden/, which are the boards' datasets"
            elif trial.is_other_kind:
                reason = "not a root cause analysis task"
            elif trial.record.id in trials:
                reason = "a copy of another trial"
            else:
                trials[trial.record.id] = trial
                continue
        left_out.append(LeftOut(trial=trial_name(folder), reason=reason))
    return list(trials.values()), left_out


def _board(trial: RecordedTrial) -> BoardName:
    return "private" if trial.record.task.endswith(HIDDEN_SUFFIX) else "public"


def _submission(board: BoardName, trials: list[RecordedTrial], display: DisplayNames) -> Submission:
    records = sorted((trial.record for trial in trials), key=lambda record: (record.task, record.id))
    source = records[0].source
    if len(records) > MAX_TRIALS:
        raise InputError(f"{source.agent!r} has more than the limit of {MAX_TRIALS:,} trials; give fewer jobs")
    provided = re.fullmatch(r"([\w.-]+)/(.+)", source.model_name or "")
    provider, model = provided.groups() if provided else (UNKNOWN_ORG, source.model_name or "no model")
    dates = [trial.date for trial in trials if trial.date]
    metadata = Metadata(
        agent_display=source.agent,
        agent_org=UNKNOWN_ORG,
        model_display=model,
        model_org=provider,
        date=max(dates).isoformat() if dates else None,
        reasoning_effort=source.reasoning_effort,
    )
    return Submission(
        board=board,
        source_jobs=tuple(sorted({record.job for record in records})),
        source_filter=source,
        metadata=metadata.model_copy(update=_displayed(source, display)),
        trials=tuple(record.id for record in records),
        trial_records=tuple(records),
    )


def _displayed(source: SourceFilter, display: DisplayNames) -> dict[str, str]:
    fields: dict[str, str] = {}
    if agent := display.agents.get(source.agent):
        fields |= {"agent_display": agent.display_name, "agent_org": agent.display_org}
    if model := display.models.get(source.model_name or ""):
        fields |= {"model_display": model.display_name, "model_org": model.display_org}
    return fields


def _is_submission(file: Path) -> bool:
    """A damaged one counts, and stops the command: writing past it could lose a disqualification."""
    return not file.is_symlink() and file.is_file() and b'"source_filter"' in file.read_bytes()


def _replaces(new: Submission, old: Submission) -> bool:
    same_row = (new.board, new.source_filter) == (old.board, old.source_filter)
    return same_row and not set(new.source_jobs).isdisjoint(old.source_jobs)


def _with_rulings(new: Submission, earlier: Iterable[Submission], display: DisplayNames) -> Submission:
    present = set(new.trials)

    def kept(*lists: Iterable[Override]) -> tuple[Override, ...]:
        return tuple(dict.fromkeys(ruling for each in lists for ruling in each if ruling.trial_id in present))

    for old in (old for old in earlier if _replaces(new, old)):
        edited = old.metadata.model_dump(exclude={"date", "date_display", "reasoning_effort"}, exclude_none=True)
        changes = {
            "metadata": new.metadata.model_copy(update=edited | _displayed(new.source_filter, display)),
            "disqualified_trials": kept(new.disqualified_trials, old.disqualified_trials),
            "credited_trials": kept(new.credited_trials, old.credited_trials),
        }
        new = new.model_copy(update=changes)
    return new


def _named(submissions: list[Submission], taken: set[str]) -> dict[str, Submission]:
    """ORCA-bench's name leaves out the version, and folds letter case and punctuation."""
    uses = Counter([*taken, *(submission.file_name() for submission in submissions)])
    named = {}
    for submission in submissions:
        source = submission.source_filter
        more = (source.agent_version, digest(source, submission.source_jobs)[:8])
        named[submission.file_name(*more if uses[submission.file_name()] > 1 else ())] = submission
    return named


def _text(submission: Submission, file: Path) -> str:
    text = submission.model_dump_json(indent=2) + "\n"
    if len(text.encode()) > MAX_DOCUMENT_BYTES:
        largest = max(submission.trial_records, key=lambda record: len(record.findings or ""))
        raise InputError(
            f"would be larger than the limit of {MAX_DOCUMENT_BYTES // 2**20} MiB, with {len(submission.trials):,} "
            f"trials; the longest answer has {len(largest.findings or ''):,} characters, in {largest.name}",
            file=file,
        )
    return text
