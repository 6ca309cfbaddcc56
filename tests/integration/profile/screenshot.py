"""Takes docs/profiling.png from a trace, with the first range of a name in view and selected.

python tests/integration/profile/screenshot.py TRACE.json NAME docs/profiling.png
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from conftest import FLAGS
from playwright.sync_api import sync_playwright

SELECT = """(name) => {
    const ranges = lines.flatMap((line) => Array.from(line.spans.starts, (_, index) => ({ line, index })));
    const range = ranges.find(({ line, index }) => nameOf(line.spans, index) === name);
    select(range);
    bringIntoView([...launchedBy(range), range]);
    timeline.scrollTop = 0;
    draw();
}"""

trace, name, picture = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    path = Path(folder, Path(trace).with_suffix(".html").name)
    subprocess.run([sys.executable, "-m", "oarlock", "report", trace, "-o", path], check=True)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
    page = browser.new_page(viewport={"width": 1250, "height": 720}, offline=True)
    page.goto(path.as_uri())
    page.get_by_text("Showing").wait_for()
    page.evaluate(SELECT, name)
    page.screenshot(path=picture)
