"""Known-failure files as text, applied to and updated from the rows of `tests.support.rows`."""

from nvlibs_test.core.row import Row
from nvlibs_test.reporting.known import Expectations
from nvlibs_test.reporting.known_file import KnownFile
from nvlibs_test.reporting.known_update import updated_text
from nvlibs_test.reporting.report import known_state
from tests.support.rows import FACTS


def entry(fields="", id="s/x", kind="rounding"):
    return f'known_failure {{ reason: "mine" id: "{id}" kind: "{kind}" {fields} }}\n'


def entries(text):
    return KnownFile.parse(text, "k").entries


def marked(text, one, **facts):
    one = Row.from_json(one)
    Expectations(entries(text), FACTS | facts).mark(one, updating=False)
    return one


def state(text, one, **facts):
    return known_state(marked(text, one, **facts))


def update(text, *rows, loaded=(), every_algorithm=True, **facts):
    rows = list(map(Row.from_json, rows))
    ids = [*loaded, *(one.id for one in rows)]
    file = KnownFile.parse(text, "k")
    return updated_text(file, FACTS | facts, rows, ids, every_algorithm=every_algorithm)
