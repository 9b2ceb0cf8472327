"""The Dagster instance of a data folder, which the command line and the UI share."""

import os
from pathlib import Path

import dagster as dg

from orca_pipeline.documents import write_atomically
from orca_pipeline.stages.data_folder import DataFolder

LOCATION = "orca_pipeline.definitions"
"""The module that the UI loads, which is also the name of its code location."""

_DEFAULTS = Path(__file__).with_name("dagster.yaml")


def open_instance(data: DataFolder) -> dg.DagsterInstance:
    """Also sets DAGSTER_HOME, which the instance's settings refer to."""
    data.create()
    home = os.environ["DAGSTER_HOME"] = str(data.dagster_home.resolve())
    # Two processes that create Dagster's tables at once trip over each other.
    with data.lock("instance"):
        config = data.dagster_home / "dagster.yaml"
        if not config.exists():
            write_atomically(config, _DEFAULTS.read_text())
        return dg.DagsterInstance.from_config(home)
