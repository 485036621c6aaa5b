"""The problems of the shipped suites."""

from tools.faults.planting import cheapest_first


def suite_problems(operation, suite="standard"):
    return [item.problem for item in cheapest_first(suite) if item.problem.operation == operation]
