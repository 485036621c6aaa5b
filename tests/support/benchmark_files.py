"""The text of benchmark files."""

SHAPES = "input { dimension: [2, 4, 6, 6] } filter { dimension: [3, 4, 3, 3] }"


def benchmark(extra="", label="b"):
    return f'convolution_benchmark {{ label: "{label}" {SHAPES}\n{extra} }}\n'
