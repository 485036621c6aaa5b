"""The formats of `nvlibs-test import`."""
