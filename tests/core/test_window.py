import itertools

from nvlibs_test.core.window import Axis


def test_an_axis_knows_whether_a_tap_reads_the_input():
    small, pads = range(1, 4), range(-2, 5)
    for axis in itertools.starmap(Axis, itertools.product(small, small, small, small, pads, pads)):
        reads = (
            output * axis.stride + tap * axis.dilation - axis.before
            for output in range(axis.outputs)
            for tap in range(axis.taps)
        )
        assert axis.meets_input == any(0 <= at < axis.size for at in reads), axis
