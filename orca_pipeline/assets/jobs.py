"""The asset jobs. A run cannot span both partition sets, so a build is made of several."""

from collections.abc import Iterable

import dagster as dg

from orca_pipeline.assets.flags import FOR_A_FLAG, STEP_NAME
from orca_pipeline.assets.recordings import FROM_A_RECORDING, INCIDENT_RUN
from orca_pipeline.assets.revision import FOR_A_REVISION
from orca_pipeline.assets.stage_asset import StageAsset

RECORD = "record"
RECORD_LIVE = "record_live"
CURATE_FLAG = "curate_flag"
MAKE_REVISION = "make_revision"
BACKFILL_FLAG = "backfill_flag"

RECOMPUTE = {STEP_NAME: {"config": {"recompute": True}}}


def _keys(assets: Iterable[StageAsset]) -> list[dg.AssetKey]:
    return [asset.key for asset in assets]


JOBS = [
    dg.define_asset_job(
        RECORD,
        _keys((INCIDENT_RUN, *FROM_A_RECORDING)),
        description="Makes one recording, and readies it for curation.",
    ),
    dg.define_asset_job(
        RECORD_LIVE,
        [INCIDENT_RUN.key],
        description="Injects a schedule into the live system and records it, or resumes an unfinished recording.",
        config={"ops": {INCIDENT_RUN.stage.name: {"config": {"live": True}}}},
    ),
    dg.define_asset_job(CURATE_FLAG, _keys(FOR_A_FLAG), description="Curates one flag's incidents."),
    dg.define_asset_job(MAKE_REVISION, _keys(FOR_A_REVISION), description="Makes a revision of what is curated."),
    dg.define_asset_job(
        BACKFILL_FLAG,
        _keys((*FOR_A_FLAG, *FOR_A_REVISION)),
        description="Curates one flag again, past the cache, and carries it through to a revision.",
        config={"ops": RECOMPUTE},
    ),
]
