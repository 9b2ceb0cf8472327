import pytest

from orca_pipeline.tasks.source import without_flag_state


@pytest.mark.parametrize("name", ["flags.json", "FLAGS.JSON", "flags.jsonc", "Flags.Yml"])
def test_a_flag_file_loses_its_setting_however_its_suffix_is_spelt(name):
    given = {name: '// The demo\n{"paymentFailure": {"defaultVariant": "100%"}}'}
    assert without_flag_state(given, []) == {name: given[name].replace("100%", "hidden")}
