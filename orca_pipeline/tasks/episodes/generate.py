"""Makes a recording's episodes from its evidence and its scrubbed telemetry."""

from collections.abc import Collection, Mapping

from orca_pipeline.curation.evidence import Evidence
from orca_pipeline.periods import Period
from orca_pipeline.recording.recording import Recording
from orca_pipeline.tasks.episodes.episode import Episodes, Split
from orca_pipeline.telemetry.store import Telemetry


def make_episodes(
    name: str,
    recording: Recording,
    telemetry: Telemetry,
    evidence: Mapping[str, Evidence],
    splits: Mapping[Split, Period],
    *,
    data_ids: Mapping[Split, str],
    excluded: Collection[str],
    secret: str,
) -> Episodes:
    raise NotImplementedError("only the signature exists so far")
