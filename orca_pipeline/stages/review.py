"""The stage that writes a revision's review pages. They lie in `reviews/<id>`, outside the cache."""

from dataclasses import replace
from pathlib import Path

from orca_pipeline.review.writer import Review, review_folder, reviews_folder, write_review
from orca_pipeline.stages.cache import Result, Stage, Step
from orca_pipeline.stages.flags import RESULT_FILE
from orca_pipeline.stages.pipeline import Pipeline
from orca_pipeline.stages.revision import dataset_revision, open_revision

REVIEW_PAGES = Stage("review_pages", __name__, ("review.writer",))


def review_pages(pipeline: Pipeline) -> Step:
    revision = open_revision(pipeline, dataset_revision(pipeline).require())
    folder = review_folder(pipeline.data.root, revision)

    def work(out: Path) -> None:
        write_review(revision, folder, working=pipeline.progress.working).save(out / RESULT_FILE)

    return replace(
        pipeline.step(REVIEW_PAGES, None, {"revision": revision.id}, work),
        is_usable=lambda result: all((folder / file).is_file() for file in read_review(result).files),
    )


def read_review(result: Result) -> Review:
    return Review.load(result.folder / RESULT_FILE)


def folder_of(pipeline: Pipeline, review: Review) -> Path:
    return reviews_folder(pipeline.data.root) / review.revision
