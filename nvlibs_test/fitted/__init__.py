"""Cases that are drawn to fit a back end's declaration: the `fitted` suite, and its fuzzing."""
