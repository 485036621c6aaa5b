"""`nvlibs_test.check`: a run from Python, with no pytest."""
