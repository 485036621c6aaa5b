"""One known-failure file serves several case files and back ends, and an update harms none."""

import os
import shutil
from pathlib import Path

import pytest

from nvlibs_test.reporting.known_file import KnownFile
from tests.support.faulty_kernels import honest, zeros
from tests.support.known_files import entry, state, update
from tests.support.project import KERNEL, SHAPES, conv
from tests.support.rows import row

GPU, MOBILE = "gpu/conv.textproto", "mobile/conv.textproto"
FORMAT_1 = 'known_failure { reason: "r" seen_on: "avx512" kind: "rounding" id: "ID" }\n'


def wrong_on(batch):
    return lambda call: (zeros if call.x.shape[0] == batch else honest)(call)


@pytest.fixture
def project(project):
    project.write(GPU, conv("a"))
    project.write(MOBILE, conv("a", shapes=SHAPES.replace("[2,", "[1,")))
    return project


@pytest.mark.parametrize("first", [[GPU], [GPU, MOBILE], [MOBILE, GPU]])
def test_a_namesake_keeps_its_entries_however_the_two_are_loaded(project, first):
    project.update(wrong_on(2), files=first)
    assert project.run(wrong_on(2), files=[MOBILE]).status == 0
    text = project.update(wrong_on(2), files=[MOBILE])
    for files in ([GPU], [GPU, MOBILE], [MOBILE, GPU]):
        assert project.update(wrong_on(2), files=files) == text
    assert project.run(zeros, files=[MOBILE]).status == 1
    assert "known_failure" not in project.update(honest, files=[MOBILE, GPU])


@pytest.mark.parametrize("pattern", ["conv/a/reference/fwd", "conv/*"])
def test_an_entry_that_names_no_file_stays_for_a_recorded_namesake(project, pattern):
    project.known.write_text(FORMAT_1.replace("ID", pattern))
    project.update(wrong_on(2), files=[GPU])
    project.update(wrong_on(2), files=[MOBILE])
    assert project.run(wrong_on(2), files=[GPU]).status == 0


@pytest.mark.parametrize("other", ["numpy", "k.py:Other", "elsewhere/k.py:Steered"])
@pytest.mark.parametrize("old_file", [False, True])
def test_a_kernel_keeps_its_entries_when_another_back_end_updates(project, other, old_file):
    project.write("elsewhere/k.py", KERNEL)
    if old_file:
        project.known.write_text(FORMAT_1.replace("ID", "cases/a/reference/fwd"))
    if not (old_file and other == "numpy"):
        project.update(zeros)
    project.update(honest, f"--nv_backend={other}")
    assert project.run(zeros).status == 0
    assert project.run(zeros, f"--nv_backend={other}").status == (other != "numpy")


def test_the_working_folder_does_not_matter(project):
    text = project.update(zeros, files=[GPU])
    project.known = project.known.absolute()
    os.chdir("gpu")
    assert project.update(zeros, "--nv_backend=../k.py:Steered", files=["conv.textproto"]) == text


def test_cases_and_a_kernel_may_be_moved_or_copied(project):
    text = project.update(zeros, files=[GPU])
    shutil.copytree("gpu", "new")
    shutil.copy("k.py", "new")
    moved = {"files": ["new/conv.textproto"]}
    assert project.run(zeros, "--nv_backend=new/k.py:Steered", **moved).status == 0
    shutil.rmtree("gpu")
    os.remove("k.py")
    assert project.update(zeros, "--nv_backend=new/k.py:Steered", **moved) == text


def test_a_shipped_suite_goes_by_its_name(project):
    project.update(honest, "--nv_suite=smoke", "--nv_backend=numpy", "-k pool", files=[])
    assert KnownFile.read(project.known).case_files == ["suite:smoke"]


@pytest.mark.parametrize(
    ("fields", "here", "there"),
    [
        ('backend: "cudnn*"', {"backend": "cudnn"}, {"backend": "cudnn-graph"}),
        ('backend: ["lib", "other"]', {}, {"backend": "other"}),
        ('isa: ["avx512", "avx2"]', {}, {"isa": "avx2"}),
        ('device: ["cpu", "H100"]', {}, {"device": "H100"}),
    ],
)
def test_a_fix_here_says_nothing_of_an_entrys_other_conditions(fields, here, there):
    text = update(entry(fields), row("s/x"), **here)
    assert state(text, row("s/x"), **here) is None
    assert state(text, row("s/x", "rounding", "another algorithm"), **there) == "expected"


def test_the_file_may_lie_among_the_cases(project):
    project.known = Path("gpu/known.textproto")
    assert "coverage {" in project.update(zeros, files=["gpu"])
