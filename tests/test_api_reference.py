import runpy
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def test_api_reference_matches_the_docstrings():
    expected = runpy.run_path(DOCS / "generate_api.py")["generate_reference"]()
    assert (DOCS / "api.md").read_text("utf-8") == expected, "run python docs/generate_api.py"
