from tools.faults.narrow import BUGS, compile_library, is_real


def test_each_bug_of_the_narrow_kernel_shows_on_its_witness(tmp_path):
    library = compile_library(tmp_path)
    assert [bug for bug in BUGS if not is_real(library, bug)] == []
