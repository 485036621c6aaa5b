"""From one item and one back end to a row for each algorithm."""
