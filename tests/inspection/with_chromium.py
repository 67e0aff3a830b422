"""The profile's page as a browser sees it. Needs `chromium` on the PATH."""

import html
import json
import re
import subprocess
from pathlib import Path

from tests.conftest import Command
from tests.inspection.profile_test import SLOW, profile, write_page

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


def draw(page: Path) -> object:
    probed = page.with_name("probed.html")
    probed.write_text(page.read_text(encoding="utf-8") + PROBE, encoding="utf-8")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--window-size=1200,900", "--dump-dom"]
    words = ["chromium", *options, f"--user-data-dir={page.with_name('browser')}", probed.as_uri()]
    drawn = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.findall(r"<title>(.*?)</title>", drawn)[0]))


def test_texts_do_not_become_elements(command: Command, tmp_path: Path) -> None:
    assert draw(write_page(command, tmp_path)) == {"plots": 0, "cut": 0, "scrolls": False, "foreign": 0}


def test_the_roofline_is_drawn_whole(command: Command, tmp_path: Path) -> None:
    profile(command, SLOW, "scalar_sum", "x=ones:fp32:64x1024", "--device", "cpu", "--html", "page.html")
    assert draw(tmp_path / "page.html") == {"plots": 1, "cut": 0, "scrolls": False, "foreign": 0}
