import json

import pytest

from orca_pipeline.curation.overrides import load_overrides, override_for
from orca_pipeline.curation.rubric import render_rubric
from orca_pipeline.errors import InputError
from orca_pipeline_tests.small_system import curate, incident, record

INCIDENT = incident("db_errors", 60, 90, "db", id="one")


@pytest.fixture(scope="module")
def signals(tmp_path_factory):
    return record(tmp_path_factory.mktemp("overridden"), [INCIDENT], hours=2)


@pytest.fixture(scope="module")
def measured(signals):
    return curate(signals, INCIDENT)


@pytest.fixture
def overridden(signals, tmp_path):
    def apply(**entry):
        (file := tmp_path / "overrides.yaml").write_text(json.dumps({"incidents": {"one": entry}}))
        return curate(signals, INCIDENT, load_overrides(file)["one"])

    return apply


def test_each_correction_is_made_and_recorded(measured, overridden):
    dropped, doubted, relabelled = (item.id for item in measured.items[:3])
    symptom = {"route": "GET /", "symptom_type": "stale_content", "description": "Old prices."}
    evidence = overridden(drop=[dropped], inconclusive=[doubted], relabel={relabelled: "meta"}, add_symptoms=[symptom])
    by_id = {item.id: item for item in (*evidence.items, *evidence.excluded) if item.labelled_by == "override"}
    assert {key: (item.attribution, item in evidence.items) for key, item in by_id.items()} == {
        dropped: ("dropped", False),
        doubted: ("inconclusive", False),
        relabelled: ("signal", True),
    }
    assert by_id[relabelled].layer == "meta"
    assert not any({dropped, doubted} & checkpoint.figures.keys() for checkpoint in evidence.checkpoints)
    assert render_rubric(evidence)["symptoms"]["frontend"][0]["description"] == "Old prices."
    assert (evidence.symptoms[0].labelled_by, len(evidence.overrides)) == ("override", 4)


def test_dropping_everything_rejects_the_incident(measured, overridden):
    evidence = overridden(drop=[item.id for item in measured.items])
    assert evidence.status == "rejected" and "override" in evidence.reason


def test_an_item_that_is_gone_is_warned_of(overridden):
    assert "0123" in overridden(drop=["0123"]).warnings[0]


@pytest.mark.parametrize("name", ["d1-i1-imageSlowLoad-on", "d1-c1-adHighCpu-on", "d4-d3dep-paymentFailure-10%"])
def test_orca_benchs_rubrics_can_be_supplied(shared_data, validate_rubric, overridden, name):
    file = shared_data / "orca" / "rubrics" / f"{name}.json"
    evidence, original = overridden(rubric=str(file)), json.loads(file.read_text())
    rubric = render_rubric(evidence)
    validate_rubric(rubric)
    assert (rubric["mechanism"], evidence.described_by) == (original["mechanism"], "override")
    assert {key: len(part) for key, part in rubric["symptoms"].items()} == {
        key: len(part) for key, part in original["symptoms"].items()
    }
    if "imageSlowLoad" in name:
        assert rubric["symptoms"]["frontend"][0]["symptom_type"] == "slow_response"


def test_mistakes_are_named(tmp_path):
    file = tmp_path / "overrides.yaml"
    file.write_text("incidents:\n  one:\n    relabel: {abc: root}\n")
    with pytest.raises(InputError, match=r"incidents\.one\.relabel\.abc"):
        load_overrides(file)
    (tmp_path / "other.json").write_text('{"feature_flag": "other", "mechanism": "", "symptoms": {}}')
    file.write_text("incidents:\n  one:\n    rubric: other.json\n")
    with pytest.raises(InputError, match="its rubric is for other"):
        override_for(load_overrides(file), "recording", INCIDENT, file)
