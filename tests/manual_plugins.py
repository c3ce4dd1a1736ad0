"""A studio's own package: the plug-ins exactly as the manual prints them."""

import re
from pathlib import Path

MANUAL = Path(__file__).parents[1] / "docs/architecture.md"


def write_plugins(folder):
    modules = re.findall(r"^```python\n# (\S+)\n(.*?)^```", MANUAL.read_text(), re.MULTILINE | re.DOTALL)
    assert len(modules) == 3
    for name, code in modules:
        assert len(code.splitlines()) < 29
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(code)
