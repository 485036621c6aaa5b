"""What a run does when a remote machine cannot be reached. xdist alone ends in a traceback."""

import functools
from collections.abc import Callable, Generator, Sequence
from typing import Any

import pytest
from execnet import HostNotFound, XSpec

# An EOFError comes if the connection opens, and no Python answers.
_UNREACHABLE = (HostNotFound, EOFError, OSError)
# ssh then gives up on a machine that has been silent for two minutes, and otherwise never would.
_KEEP_ALIVE = "-oServerAliveInterval=30"


class LostHosts:
    """A plugin in the pytest that directs remote workers."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._waiting: list[str] = []  # The specifications whose workers have yet to start.
        self._all: list[str] = []

    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        self._all, self._waiting = list(map(str, specs)), list(map(str, specs))
        for spec in specs:
            _keep_alive(spec)
        # xdist has no hook around the replacement of a worker.
        session: Any = self._config.pluginmanager.getplugin("dsession")
        session._clone_node = functools.partial(self._replace, session, session._clone_node)

    def pytest_xdist_newgateway(self) -> None:
        del self._waiting[:1]

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None, None, None]:
        try:
            return (yield)
        except _UNREACHABLE:
            if not self._waiting:
                raise
            raise pytest.UsageError(f"cannot reach a Python at {self._waiting[0]}") from None

    def _replace(self, session: Any, clone: Callable[[Any], Any], node: Any) -> None:
        """On its own machine if that answers. Elsewhere only if no worker could take its items."""
        own = str(node.gateway.spec)
        for spec in dict.fromkeys([own, *self._all]):
            if spec != own:
                node.gateway.spec = _keep_alive(XSpec(spec))
            try:
                clone(node)
                return
            except _UNREACHABLE:
                session.report_line(f"nvlibs-test: cannot reach a Python at {spec}")
            if session.sched.tests_finished:
                session.triggershutdown()
                return
            if not all(other.shutting_down for other in session.sched.nodes):
                return
        pytest.exit("no worker is left", pytest.ExitCode.TESTS_FAILED)


def _keep_alive(spec: Any) -> Any:
    """Of two values for one option ssh takes the first, so the user's own come before ours."""
    if spec.ssh:
        spec.ssh += f" {_KEEP_ALIVE}"
    return spec
