import sys
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def test_the_settings_page_is_what_the_settings_declare(shell):
    assert shell(sys.executable, DOCS / "write_settings.py").stdout == (DOCS / "settings.md").read_text()
