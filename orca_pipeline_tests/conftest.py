import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

from orca_pipeline_tests.servers import OpenSearch, Prometheus

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The public samples and recordings, which are kept outside the project."""
    data = Path(os.environ.get("ORCA_SHARED", Path(__file__).parents[2] / "shared")) / "data"
    if not data.is_dir():
        pytest.skip(f"no public data in {data}; set ORCA_SHARED")
    return data


@pytest.fixture(scope="session")
def validate_rubric(shared_data):
    import jsonschema

    schema = json.loads((shared_data / "orca" / "incident_schema_2w.json").read_text())
    return jsonschema.Draft202012Validator(schema).validate


@pytest.fixture(scope="session")
def running_opensearch():
    if kept := os.environ.get("ORCA_OPENSEARCH_KEPT"):
        yield OpenSearch.kept(Path(kept))
    else:
        with OpenSearch() as server:
            yield server


@pytest.fixture
def opensearch(running_opensearch):
    """The one server of the test run, with no index."""
    if not running_opensearch.process and not os.environ.get("ORCA_OPENSEARCH_KEPT"):
        running_opensearch.start()
    running_opensearch.empty()
    return running_opensearch


@pytest.fixture
def prometheus():
    with Prometheus() as server:
        yield server
