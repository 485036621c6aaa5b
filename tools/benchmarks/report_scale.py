"""Times `report`, `diff` and the page on 100,000 rows, against parsing the same JSON.

python -m tools.benchmarks.report_scale
"""

import json
import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from nvlibs_test.core.row import Row
from nvlibs_test.reporting.diff import compare_reports
from nvlibs_test.reporting.html_page import html_page
from nvlibs_test.reporting.overview import Overview
from nvlibs_test.reporting.reading import as_report, read_json
from nvlibs_test.reporting.report import Report

ROWS = 100_000
SAMPLE = Path(__file__).with_name("sample_rows.json")


def write_run(path, every):
    """One row in `every` fails."""
    sample = json.loads(SAMPLE.read_text())
    passed, failed = sample["passed"], sample["failed"]
    rows = [
        (passed if n % every else failed) | {"id": f"s/case{n // 10}/r/fwd", "algo": f"a{n % 10}"}
        for n in range(ROWS)
    ]
    path.write_text(Report(sample["environment"], list(map(Row.from_json, rows))).to_json())


def seconds(work, clock=time.process_time):
    start = clock()
    work()
    return clock() - start


def measure(folder, page, every):
    run, html = folder / "run.json", folder / "run.html"
    write_run(run, every)

    def load():
        return as_report(read_json(run), run)

    parse = seconds(lambda: json.loads(run.read_bytes()))
    report = seconds(lambda: html.write_text(html_page(Overview([load()]))))
    diff = seconds(lambda: compare_reports(load(), load()).to_text(8))
    opening = seconds(lambda: page.goto(html.as_uri()), time.perf_counter)
    search = seconds(lambda: page.fill("#search", "case999"), time.perf_counter)
    print(
        f"{ROWS // every} failures: JSON {run.stat().st_size / 1e6:.0f} MB, parsed in {parse:.1f} s"
        f" of CPU; report {report / parse:.1f}x that, diff {diff / parse:.1f}x;"
        f" page {html.stat().st_size / 1e6:.1f} MB, opens in {opening:.2f} s,"
        f" filters in {search:.2f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for every in (100, 1):
            measure(Path(folder), browser.new_page(), every)
