"""Tools for choosing cases: covering arrays, corner sizes, budgets and knobs."""
