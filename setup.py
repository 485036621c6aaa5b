"""Finds the packages. pyproject.toml can do that too, but not while adding the suites' folder."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["nvlibs_test*"]), "nvlibs_test.tests_data"])
