"""Turn JSON reports into one HTML page, or a Markdown summary."""

import argparse
import sys
from pathlib import Path

from nvlibs_test.reporting.files import require_writable, write_atomically
from nvlibs_test.reporting.markdown_page import markdown_page
from nvlibs_test.reporting.overview import Overview
from nvlibs_test.reporting.reading import as_report, json_files, read_json, runs

EXAMPLES = """\
nvlibs-test report report.json --output=report.html
nvlibs-test report shards/ --output=summary.md
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("reports", nargs="+", metavar="RUN", help="a JSON report or shard, or a folder of them")
    add("--output", type=Path, metavar="FILE", help="the page; a name ending in .md gets Markdown")


def main(arguments: argparse.Namespace) -> int:
    """Exits 0 even if the runs failed, so that CI goes on to publish the page."""
    from nvlibs_test.reporting.html_page import html_page  # Only this command needs Jinja2.

    found = (path for name in arguments.reports for path in json_files(name))
    paths, output = list({path.resolve(): path for path in found}.values()), arguments.output
    if output:
        require_writable(output, paths)
    overview = Overview(runs(as_report(read_json(path), path) for path in paths))
    if output:
        write_atomically(output, (markdown_page if output.suffix == ".md" else html_page)(overview))
    else:
        sys.stdout.write(html_page(overview))
    return 0
