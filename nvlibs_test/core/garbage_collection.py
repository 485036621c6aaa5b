"""The one place where Python's cycle collector is tuned.

Loading cases, reading a report and importing a framework each make many objects that stay alive.
Every collection during that work would visit all of them and free none.
"""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def exempt_live_objects() -> None:
    """Later collections skip every object that exists now."""
    gc.freeze()


def begin_startup() -> None:
    """Turns the collector off in a new process, until `end_startup`."""
    gc.disable()


def end_startup() -> None:
    exempt_live_objects()
    gc.enable()
