"""The items of the `fp8` family."""

import functools

from nvlibs_test.cases.generation import generate
from nvlibs_test.cases.loader import load_text


@functools.cache
def fp8_items(*parts):
    return load_text(generate("fp8", parts).text).items
