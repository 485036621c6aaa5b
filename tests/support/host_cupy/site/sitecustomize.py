"""Python imports this at its start when this folder is on PYTHONPATH."""

from tests.support import host_cupy

host_cupy.install()
