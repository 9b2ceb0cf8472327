"""JSON and JSON Lines files, each document told by its content."""

from pathlib import Path

from orca_pipeline.errors import InputError
from orca_pipeline.telemetry.readers.intake import Intake


def read_json_file(file: Path, intake: Intake) -> bool:
    raise InputError("not a table that mapping.yaml describes; add it there, or list it under `ignore:`", file=file)
