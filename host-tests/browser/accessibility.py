"""Checks a page with axe-core."""

import os
from pathlib import Path

from playwright.sync_api import Page

# Where scripts/tools installs it.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
AXE = CACHE / "switchboard/node/node_modules/axe-core/axe.min.js"
FIND_VIOLATIONS = """async () => {
    const { violations } = await axe.run({ resultTypes: ["violations"] });
    return violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
}"""


def faults_of(page: Page, width: int) -> list[str]:
    """What axe-core finds, and whether the page is wider than its window."""
    page.evaluate(AXE.read_text())
    faults: list[str] = page.evaluate(FIND_VIOLATIONS)
    if page.evaluate("document.documentElement.scrollWidth") > width:
        faults.append("it is wider than the window")
    return faults
