import pytest

from orca_pipeline.stages.code_version import code_version

FILES = {
    "wiring.py": "from pkg.other import unrelated",
    "area/__init__.py": "",
    "area/entry.py": "import json\ndef f():\n    from pkg.area import helper",
    "area/helper.py": "from .deep import X",
    "area/deep.py": "X = 1",
    "area/unused.py": "",
    "area/templates/page.jinja": "hello",
    "other/__init__.py": "",
    "other/unrelated.py": "",
    "other/data.yaml": "",
}


def version(folder, edited=None, modules=("area.entry",)):
    for name, text in FILES.items():
        file = folder / "pkg" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text + ("\n# edited" if name == edited else ""))
    return code_version(modules, "wiring", folder / "pkg")


@pytest.mark.parametrize("edited", ["wiring.py", "area/entry.py", "area/deep.py", "area/templates/page.jinja"])
def test_follows_imports_and_data_files(tmp_path, edited):
    assert version(tmp_path / "a") != version(tmp_path / "b", edited)


@pytest.mark.parametrize("edited", ["area/unused.py", "other/unrelated.py", "other/data.yaml"])
def test_ignores_what_the_stage_does_not_use_and_where_the_package_lies(tmp_path, edited):
    assert version(tmp_path / "a") == version(tmp_path / "b", edited)


def test_a_subpackage_stands_for_all_its_modules(tmp_path):
    assert version(tmp_path / "a", modules=["area"]) != version(tmp_path / "b", "area/unused.py", modules=["area"])
