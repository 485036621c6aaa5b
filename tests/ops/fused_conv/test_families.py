from tests.support.suites import suite_problems


def test_every_epilogue_meets_every_blend():
    fused = [p for p in suite_problems("fused_conv") if not p.extensions]
    assert (
        len({(not p.bias, p.activation, p.conv.alpha == 1, not p.conv.beta) for p in fused}) == 20
    )
