"""docs/settings.md is what `scripts/settings_page.py` makes of the binary's schema."""

import subprocess
import sys

from harness.guard import ROOT, binary


def test_the_settings_page_is_up_to_date(tmp_path):
    fresh = tmp_path / "settings.md"
    script = ROOT / "scripts/settings_page.py"
    subprocess.run([sys.executable, script, binary(), "--output", fresh], check=True)
    page = (ROOT / "docs/settings.md").read_text()
    assert page == fresh.read_text(), f"run: scripts/settings_page.py {binary()}"
