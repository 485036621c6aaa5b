"""Checks a case in this process, with no worker and no pytest."""

from nvlibs_test.backends.registry import as_backend
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.item import Item
from nvlibs_test.core.settings import Settings


def check(kernel, subject, **settings):
    """The rows of an item or a problem on a back end or a function."""
    backend = as_backend(kernel, {}, 0)
    item = subject if isinstance(subject, Item) else Item(subject)
    return list(CheckEngine(Settings(**settings), backend).check(item))
