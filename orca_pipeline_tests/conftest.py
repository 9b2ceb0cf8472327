import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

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
