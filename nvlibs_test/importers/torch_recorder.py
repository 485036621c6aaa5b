"""Records the convolutions and poolings that PyTorch runs."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nvlibs_test.core.errors import BadInput
from nvlibs_test.importers.findings import Findings
from nvlibs_test.importers.torch_calls import add_call, is_global_average
from nvlibs_test.reporting.files import require_writable, write_atomically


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
    with (
        hooks.register_module_forward_pre_hook(modules.enter),
        hooks.register_module_forward_hook(modules.leave, always_call=True),
        _recorder(found, modules),
    ):
        yield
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


def _recorder(found: Findings, modules: _Modules) -> Any:
    # Below autograd and autocast, so that it sees what the kernels get.
    from torch.utils._python_dispatch import TorchDispatchMode

    class Recorder(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs, kind = kwargs or {}, op.name().partition(".")[0]
            if not re.search(r"conv(?!ert)(?!.*pack)|pool|^aten::mean$", kind):
                return op(*args, **kwargs)
            # Under inference_mode, conv2d and its like arrive before they are broken down.
            with self:
                result = op.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
            result = op(*args, **kwargs)
            parameters = op._schema.arguments
            named = {p.name: p.default_value for p in parameters}
            named |= dict(zip(named, args)) | kwargs
            if kind != "aten::mean" or is_global_average(named):
                name = modules.name
                with found.entry(f"{kind} in {name}" if name else kind, name) as entry:
                    add_call(entry, kind, named, result)
            return result

    return Recorder()
