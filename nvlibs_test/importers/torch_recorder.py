"""Records the convolutions and poolings that PyTorch runs."""

import contextlib
import functools
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nvlibs_test.core.errors import BadInput
from nvlibs_test.importers.findings import Entry, Findings
from nvlibs_test.importers.torch_calls import (
    CONVOLUTIONS,
    Arguments,
    add_call,
    add_steps,
    is_global_average,
)
from nvlibs_test.importers.torch_followers import Watcher
from nvlibs_test.importers.torch_indices import IndicesWatcher
from nvlibs_test.reporting.files import require_writable, write_atomically

_MAX_WAITING = 10_000  # Calls. By then, what follows the oldest has long been run.


@contextlib.contextmanager
def record_torch(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes cases for what the block runs, forward and backward, with its real types and strides.

    What no case can state is listed in the file and on standard error. If the block raises, the
    file is left as it was.
    """
    try:
        import torch
    except ImportError as error:
        raise BadInput(
            f"record_torch needs the torch extra ({error}); pip install 'nvlibs-test[torch]',"
            " in a new environment if this one has a cuDNN wheel"
        ) from None
    target = Path(path).absolute()  # The block may change the working folder.
    require_writable(target)
    found, modules, hooks = Findings(), _Modules(), torch.nn.modules.module
    calls = _Calls(found)
    with (
        hooks.register_module_forward_pre_hook(modules.enter),
        hooks.register_module_forward_hook(modules.leave, always_call=True),
        _recorder(calls, modules),
    ):
        yield
    calls.settle()
    write_atomically(target, found.text(f"Recorded from PyTorch {torch.__version__}"))
    print(*found.remarks(), f"{path}: {found.tally()}", sep="\n", file=sys.stderr)


class _Modules:
    """Names the module that is running, as the outermost one names it."""

    def __init__(self) -> None:
        self._running: list[int] = []
        self._names: dict[int, str] = {}

    def enter(self, module: Any, _: Any) -> None:
        if not self._running:
            self._names = {id(child): name for name, child in module.named_modules()}
        self._running.append(id(module))

    def leave(self, *_: Any) -> None:
        del self._running[-1:]

    @property
    def name(self) -> str:
        return next((self._names[key] for key in self._running[::-1] if key in self._names), "")


class _Calls:
    """Holds each layer back for a while, since later calls show how its results are used."""

    def __init__(self, found: Findings) -> None:
        self._found = found
        self.watcher, self.indices = Watcher(), IndicesWatcher()
        self._waiting: deque[tuple[Entry, Callable[[], None] | None]] = deque()

    def add(self, kind: str, name: str, arguments: Arguments, result: Any) -> None:
        entry = Entry(f"{kind} in {name}" if name else kind, name)
        finish: Callable[[], None] | None = None
        with entry.reading():
            add_call(entry, kind, arguments, result)
            if kind in CONVOLUTIONS:
                # It is not iterated until `finish`.
                steps = self.watcher.watch(result, arguments["input"]).steps()
                has_bias = arguments["bias"] is not None
                finish = functools.partial(add_steps, entry, steps, has_bias)
            elif "max_pool" in kind and isinstance(result, tuple):
                finish = functools.partial(self.indices.watch(result[1]).add_to, entry)
        self._waiting.append((entry, finish))
        self.settle(keep=_MAX_WAITING)

    def settle(self, keep: int = 0) -> None:
        """Hands all but the latest `keep` layers to the findings."""
        while len(self._waiting) > keep:
            entry, finish = self._waiting.popleft()
            if finish:
                with entry.reading():
                    finish()
            self._found.add(entry)


def _recorder(calls: _Calls, modules: _Modules) -> Any:
    # Below autograd and autocast, so that it sees what the kernels get.
    from torch.utils._python_dispatch import TorchDispatchMode

    class Recorder(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs, kind = kwargs or {}, op.name().partition(".")[0]
            is_layer = re.search(r"conv(?!ert)(?!.*pack)|pool|^aten::mean$", kind)
            if is_layer:
                # Under inference_mode, conv2d and its like arrive before they are broken down.
                with self:
                    result = op.decompose(*args, **kwargs)
                if result is not NotImplemented:
                    return result
            result = op(*args, **kwargs)
            named = {p.name: p.default_value for p in op._schema.arguments}
            named |= dict(zip(named, args)) | kwargs
            calls.watcher.see(kind, named, result)
            calls.indices.see(op, named.values(), result)
            if is_layer and (kind != "aten::mean" or is_global_average(named)):
                calls.add(kind, modules.name, named, result)
            return result

    return Recorder()
