"""The review pages. A build leaves them out, so that it stays quick."""

import os
from urllib.parse import quote

import dagster as dg

from orca_pipeline.assets.markdown import cell
from orca_pipeline.assets.revision import DATASET_REVISION, GROUP
from orca_pipeline.assets.stage_asset import Metadata, Report, Results, StageAsset, define
from orca_pipeline.review.server import URL_VARIABLE
from orca_pipeline.stages import review
from orca_pipeline.stages.pipeline import Pipeline


def _report(pipeline: Pipeline, results: Results) -> Report:
    (written,) = map(review.read_review, results.values())
    folder, served_at = review.folder_of(pipeline, written), os.environ.get(URL_VARIABLE)

    def url(file: str) -> str:
        return f"{served_at}/{written.revision}/{quote(file)}"

    files = {"review": written.index, "plots (PDF)": written.pdf}
    metadata: Metadata = {
        name: dg.MetadataValue.url(url(file)) if served_at else dg.MetadataValue.path(folder / file)
        for name, file in files.items()
        if file
    }
    rows = ["| incident | verdict | warnings |", "| --- | --- | --- |"]
    for page in written.pages:
        name = f"[{cell(page.incident)}]({url(page.file)})" if served_at else cell(page.incident)
        rows.append(f"| {name} | {page.status} | {cell('; '.join(page.warnings))} |")
    metadata |= {
        "pages": dg.MetadataValue.md("\n".join(rows)),
        "revision": written.revision,
        "path": dg.MetadataValue.path(folder),
        "incidents": len(written.pages),
        "incidents with warnings": sum(bool(page.warnings) for page in written.pages),
    }
    return Report(metadata)


REVIEW_PAGES = StageAsset(
    review.REVIEW_PAGES,
    "A page of evidence and plots for each incident of the revision, and a PDF of the plots. Not part of a build.",
    None,
    deps=(DATASET_REVISION,),
    steps=lambda pipeline, _: {"revision": review.review_pages(pipeline)},
    report=_report,
)

DEFINITIONS = [define(REVIEW_PAGES.stage.name, GROUP, [REVIEW_PAGES])]
