"""The leaderboard's steps put together: from submissions, or straight from jobs, to the page."""

from collections.abc import Sequence
from pathlib import Path

from orca_pipeline.documents import Model
from orca_pipeline.errors import InputError
from orca_pipeline.evaluation.leaderboard.boards import Boards
from orca_pipeline.evaluation.leaderboard.page import DEFAULT_TITLE, write_page
from orca_pipeline.evaluation.leaderboard.ranking import Row, rank
from orca_pipeline.evaluation.leaderboard.submission import BoardName, SourceFilter
from orca_pipeline.evaluation.leaderboard.submit import LeftOut, submit_jobs
from orca_pipeline.evaluation.leaderboard.verdict import check_files

SUBMISSIONS_FOLDER = "submissions"


class Refused(Model):
    """A submission that failed a check, and so has no row."""

    file: str
    board: BoardName
    source: SourceFilter
    problems: tuple[str, ...]
    """Each begins with its check's name."""


class LeaderboardSummary(Model):
    revision: str
    page: Path
    rows: tuple[Row, ...]
    """The public board's and then the private board's, each best first."""
    refused: tuple[Refused, ...]
    left_out: tuple[LeftOut, ...] = ()
    """Trials that are in no submission: damaged ones, and those of other datasets."""


def leaderboard_of_jobs(jobs: Path, dataset: Path, out: Path, *, names: Path | None = None) -> LeaderboardSummary:
    """Submits, checks and renders. `dataset` is a revision's folder, or a publication's.

    It writes `index.html`, `leaderboard.json` and `submissions/` in `out`. Rulings that a maintainer adds to those
    submissions hold in later calls. A failed check is no error: it is listed in `refused`.
    """
    boards = Boards.open(dataset)
    files, left_out = submit_jobs([jobs], out / SUBMISSIONS_FOLDER, boards, names)
    # These files come from jobs, so only a maintainer can have credited a trial in them.
    summary = render_files(list(files), boards, out, allow_credits=True)
    return summary.model_copy(update={"left_out": tuple(left_out)})


def render_files(
    files: Sequence[Path], boards: Boards, out: Path, *, title: str = DEFAULT_TITLE, allow_credits: bool = False
) -> LeaderboardSummary:
    """Every row is graded anew, so no number on the page is a submitter's but tokens and cost."""
    if out.exists() and not out.is_dir():
        raise InputError("not a folder", file=out)
    verdicts = check_files(files, boards, allow_credits=allow_credits)
    leaderboard = rank(verdicts, boards)
    refused = (
        Refused(
            file=verdict.file.name,
            board=verdict.submission.board,
            source=verdict.submission.source_filter,
            problems=tuple(f"{check.name}: {problem}" for check in verdict.checks for problem in check.problems),
        )
        for verdict in verdicts
        if not verdict.passed
    )
    return LeaderboardSummary(
        revision=boards.revision,
        page=write_page(leaderboard, out, title),
        rows=tuple(row for board in leaderboard.boards for row in board.rows),
        refused=tuple(refused),
    )
