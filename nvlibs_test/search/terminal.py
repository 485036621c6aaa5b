"""What `fuzz` and `shrink` do alike at the terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from nvlibs_test.reporting.files import write_atomically
from nvlibs_test.worker.interruption import Interruption

NOTHING_CHECKED = 5
INTERRUPTED = 130


@contextlib.contextmanager
def interruptible(save: Callable[[], None]) -> Iterator[Interruption]:
    """Ctrl-C or a cancelled job ends the block, not the program. However it ends, `save` runs."""
    with contextlib.closing(Interruption()) as interruption:
        try:
            yield interruption
        except KeyboardInterrupt:
            say("interrupted")
        finally:
            with interruption.ignored():
                save()


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def deliver(text: str, path: Path | None) -> None:
    if path:
        write_atomically(path, text)
    else:
        sys.stdout.write(text)
