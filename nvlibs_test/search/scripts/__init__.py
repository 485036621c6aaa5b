"""Standalone programs that show a failure to a library's maintainers.

Nothing here describes an operation. A script is a recording of the calls that the adapter made.
"""
