from spanloom.instrumentation.reference import reference
from support.launch import ROOT


def test_the_table_of_libraries_is_current():
    assert f"\n{reference()}\n\n" in (ROOT / "docs" / "frameworks.md").read_text()
