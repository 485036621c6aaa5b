"""`nvlibs-test report`: its figures, its Markdown, and its page in headless Chromium."""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from nvlibs_test.checks.heat import HeatMaps
from nvlibs_test.cli import report as report_command
from nvlibs_test.core.row import Row
from nvlibs_test.reporting.html_page import html_page
from nvlibs_test.reporting.markdown_page import markdown_page
from nvlibs_test.reporting.overview import Overview
from nvlibs_test.reporting.reading import as_report, read_json, runs
from nvlibs_test.reporting.row_fields import add_features
from tests.support import faulty_kernels
from tests.support.rows import report, row
from tests.support.running import check, items

FIXTURE = Path(__file__).parent / "fixtures/report_v1.json"
HOSTILE = "</script><img src=x onerror=alert(1)><!-- `|``` \"'&lt; $data [a](b) @you \ud800é"
PASS = row("x")
FIXED = PASS | {"known": {"state": "fixed", "reason": "r", "entry": "k:1", "kind": ["exact"]}}
BROWSER = pytest.mark.needs("playwright")


def hostile_report():
    texts = ("reason", "details", "case", "rerun", "file", "dtype", "layout", "operation")
    heat = [{"axes": [HOSTILE, HOSTILE], "sizes": [1, 1], "cells": ["9"]}]
    fields = dict.fromkeys(texts, HOSTILE) | {"traits": [HOSTILE], "mismatch": {"heat": heat}}
    return report(
        row(HOSTILE, HOSTILE, HOSTILE, **fields),
        row(HOSTILE, None, HOSTILE, **fields),
        row(HOSTILE, "unsupported", HOSTILE, **fields),
        facts={"backend": HOSTILE, "device": HOSTILE, HOSTILE: HOSTILE},
        incomplete=HOSTILE,
    )


def write_page(output, *inputs):
    arguments = argparse.Namespace(reports=list(map(str, inputs)), output=output)
    assert report_command.main(arguments) == 0
    return output.read_text()


@pytest.mark.parametrize(
    ("run", "css_class", "words"),
    [
        (report(PASS, row("y", "unsupported")), "good", "Passed: 1 rows"),
        (report(row("y", "exact", outcome="known")), "good", "1 of them known"),
        (report(PASS, row("y", "crash")), "bad", "Failed: 1 of 2"),
        (report(FIXED), "known", "Fixed: 1 of 1"),
        (report(FIXED, row("y", "crash")), "bad", "Failed: 1 of 2"),
        (report(PASS, incomplete="SIGTERM"), "bad", "Incomplete"),
        (report(PASS, shard={"index": 1, "total": 2, "digest": ""}), "bad", "Incomplete"),
        (report(PASS, complaints=["too much unchecked"]), "bad", "Failed: no row fails"),
        (report(row("y", "unsupported")), "bad", "nothing was checked"),
    ],
)
def test_the_headline(run, css_class, words):
    found, text = Overview(runs([run])).headline()
    assert found == css_class
    assert words in text


def test_the_matrix_has_a_column_for_each_run_and_joins_shards():
    def shard(index, *rows, **facts):
        return report(*rows, shard={"index": index, "total": 2, "digest": ""}, facts=facts)

    half = row("y", "exact", dtype="float16", traits=["padded"])
    parts = [
        shard(0, PASS),
        report(PASS, facts={"seed": 1}),
        shard(1, half, row("z", "unsupported")),
    ]
    overview = Overview(runs(parts))
    assert list(overview.runs) == ["lib 2.13.0+cpu (seed=0)", "lib 2.13.0+cpu (seed=1)"]
    matrix = {name: list(map(str, cells)) for (_, name), cells in overview.matrix().items()}
    assert matrix["conv fwd"] == ["1 failing of 2; 1 unchecked", "1 passed"]
    assert matrix["padded"] == ["1 failing of 1", ""]
    assert [errors.ratios for errors in overview.errors()] == [[pytest.approx(0.01)]] * 2


def test_a_fixed_known_failure_is_not_shown_as_failing():
    old = report(row("x", "exact", outcome="known"), facts={"version": "1"})
    text = markdown_page(Overview([old, report(FIXED)]))
    assert "| 1 known of 1 | 1 fixed of 1 |" in text
    assert "### Fixed, but still listed as known" in text
    assert "Fail" not in text


def test_features():
    (item,) = items(
        "input { dimension: [1, 4, 9] data_type: DATA_HALF format: TENSOR_NHWC } beta: 1"
        " filter { dimension: [8, 1, 2] } convolution { group_count: 4 padding: SAME }"
        " all_algos: CONVOLUTION_BWD_DATA"
    )
    one = Row.of(item, "a", "passed")
    add_features(one, item.problem)
    assert (one.operation, one.dtype, one.layout, one.rank) == ("conv", "float16", "NHWC", 1)
    assert one.traits == ("padded", "asymmetric", "depthwise", "scaled")


def test_stored_rows_are_written_back_as_they_were_read():
    written = json.loads(as_report(read_json(FIXTURE), FIXTURE).to_json())
    assert written["results"] == json.loads(FIXTURE.read_text())["results"]


def test_unknown_keys_and_nulls_in_a_stored_row_are_ignored():
    later = FIXED | {"novelty": 1, "traits": None, "known": FIXED["known"] | {"novelty": 1}}
    assert Row.from_json(later) == Row.from_json(FIXED)


def test_users_text_is_escaped_in_the_html():
    page = html_page(Overview([hostile_report()]))
    assert (page.count("<img"), page.count("</script>"), page.isascii()) == (0, 2, True)
    assert "&lt;/script&gt;&lt;img src=x" in page


def test_a_heat_map_shows_the_wrong_element():
    (item,) = items(
        "input { dimension: [2, 2, 5, 6] } filter { dimension: [3, 2, 3, 3] }"
        " all_algos: CONVOLUTION_FWD"
    )
    (result,) = check(faulty_kernels.skips_last_element, item)
    assert result.mismatch["heat"] == [
        {"axes": ["row", "column"], "sizes": [3, 4], "cells": ["0000", "0000", "0009"]},
        {"axes": ["image", "channel"], "sizes": [2, 3], "cells": ["000", "009"]},
    ]


def test_uneven_cells_of_a_large_map_are_equally_hot():
    maps = HeatMaps((1, 30, 1000))
    maps.add(np.nonzero(np.ones((1, 30, 1000))))
    assert maps.planes("ncw")[0]["cells"] == ["9" * 24] * 24


def test_markdown_of_format_1(tmp_path):
    text = write_page(tmp_path / "summary.md", FIXTURE)
    assert text.startswith("## Failed: 1 of 3")
    assert "| `cases/n2/reference/fwd` | `default` | `unwritten` |" in text
    assert "**1 failing, 1 known of 3**" in text


@pytest.mark.needs("markdown_it")
def test_users_text_stays_text_in_markdown():
    from markdown_it import MarkdownIt

    page = MarkdownIt().enable("table").render(markdown_page(Overview([hostile_report()])))
    assert "<img" not in page
    assert "<a " not in page
    assert "<td><code>&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt;&lt;!-- `|``` " in page


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium")
    assert path, "install Chromium: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. The test fails on any script error, dialog or request."""
    page, trouble = browser.new_page(), []
    page.set_default_timeout(120_000)
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda happening: trouble.append(happening))
    page.on("request", lambda r: r.url.endswith("page.html") or trouble.append(r.url))

    def show(html):
        (tmp_path / "page.html").write_text(html)
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield show
    page.close()
    assert not trouble


@BROWSER
def test_the_page_of_format_1(show, tmp_path):
    page = show(write_page(tmp_path / "out.html", FIXTURE))
    failed = json.loads(FIXTURE.read_text())["results"][1]
    assert page.inner_text("h1") == "Failed: 1 of 3 checked rows"
    assert page.inner_text("pre.command") == failed["rerun"]
    assert "convolution_test" in page.inner_text(".detail")
    hot = page.locator('.map i[style*="100%"]').first
    assert hot.get_attribute("title") == "row 2, column 2"
    page.select_option("#state", "0")
    assert page.inner_text("#list").startswith("known: rounding")


@BROWSER
def test_the_page_tells_a_fixed_row_from_a_failing_one(show):
    page = show(html_page(Overview([report(FIXED, row("y", "crash"))])))
    assert page.inner_text(".tag.bad") == "crash"
    page.select_option("#state", "2")
    assert page.locator("#list .tag").all_inner_texts() == ["now passes"]


@BROWSER
def test_users_text_stays_text_in_the_page(show):
    page = show(html_page(Overview([hostile_report()])))
    readable = HOSTILE.partition("\ud800")[0]
    assert page.inner_text("pre.command").startswith(readable)
    for place in ("header", "#runs", "#features", "#list", "#errors", "#unsupported"):
        assert readable in page.text_content(place)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


@BROWSER
def test_a_long_list_is_paged_filtered_and_complete(show):
    def one(n):
        return row(f"s/case{n}.", "exact", dtype=f"t{n % 4}", rerun=f"pytest {n}")

    page = show(html_page(Overview([report(*map(one, range(1000)))])))
    assert page.locator("#list details").count() == 50
    page.click("#more")
    assert page.locator("#list details").count() == 100
    page.click("#features tr:has-text('t3') a")
    assert page.inner_text("#count") == "250 of 1,000 rows"
    page.fill("#search", "CASE999.")
    page.click("#list summary")
    assert page.inner_text("pre.command") == "pytest 999"
