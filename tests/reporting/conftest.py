import sys

import pytest

from tests.support.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # Loading a kernel's file adds its folder.
    return Project()
