"""The profile's page as a browser sees it. Needs `chromium` on the PATH."""

import html
import json
import re
import subprocess
from pathlib import Path

from tests.conftest import Command
from tests.inspection.profile_test import write_page

PROBE = """<script>
const plots = [...document.querySelectorAll("svg")];
const isCut = (plot, text) => text.getBoundingClientRect().right > plot.getBoundingClientRect().right + 1;
document.title = JSON.stringify({
    plots: plots.filter(plot => plot.getBoundingClientRect().height > 0).length,
    cut: plots.flatMap(plot => [...plot.querySelectorAll("text")].filter(text => isCut(plot, text))).length,
    scrolls: document.documentElement.scrollWidth > innerWidth,
    foreign: document.querySelectorAll("script, img, u, link").length - 1,
});
</script>"""


def test_the_page_is_drawn_whole(command: Command, tmp_path: Path) -> None:
    page = write_page(command, tmp_path)
    probed = tmp_path / "probed.html"
    probed.write_text(page.read_text(encoding="utf-8") + PROBE, encoding="utf-8")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--window-size=1200,900", "--dump-dom"]
    words = ["chromium", *options, f"--user-data-dir={tmp_path / 'browser'}", probed.as_uri()]
    drawn = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.findall(r"<title>(.*?)</title>", drawn)[0]))
    assert seen.pop("plots") >= 2
    assert seen == {"cut": 0, "scrolls": False, "foreign": 0}
