"""The newest and the oldest cuDNN that the extras allow. `make test-cudnn-wheels` gets them."""

import json
import re
import shutil

import pytest

from nvlibs_test.backends.cudnn.loading import wheel_folder
from tests.support.running import ROOT, case, run_command, run_pytest, run_python

pytestmark = pytest.mark.wheels
PLAN = ("backend=cudnn-graph", "option=target=h100")
# Plans and describes a pooling, which between them reach most sub-libraries.
PROBE = """
import json, sys
from pathlib import Path
from nvlibs_test.backends.cudnn.graph import CudnnGraphBackend
from nvlibs_test.backends.cudnn.library import Library
from tests.support.cudnn_problems import problem

backend = CudnnGraphBackend(library=sys.argv[1], target="h100")
assert backend.algorithms(problem())
Library(sys.argv[1]).create("cudnnCreatePoolingDescriptor")
files = [line.split()[-1] for line in open("/proc/self/maps") if "/libcudnn" in line]
print(json.dumps({**backend.environment(), "folders": list({str(Path(f).parent) for f in files})}))
"""


@pytest.fixture(scope="module")
def folders(request):
    """Each wheel's folder of libraries. `pinned` is the one in this environment."""
    wheels = ROOT / ".venv-cudnn-wheels"
    if not (wheels / ".ready").exists():
        stop = pytest.fail if request.config.getoption("--require-optional") else pytest.skip
        stop("missing: the wheels of `make test-cudnn-wheels`")
    found = {name: wheels / name / "nvidia/cudnn/lib" for name in ("newest", "oldest")}
    return {name: path.resolve() for name, path in (found | {"pinned": wheel_folder()}).items()}


def version(folder):
    header = (folder.parent / "include/cudnn_version.h").read_text()
    return ".".join(re.findall(r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) (\d+)", header))


def probe(library, search_path):
    run = run_python(ROOT, "-c", PROBE, library, env={"LD_LIBRARY_PATH": str(search_path)})
    assert run.status == 0, run.output
    facts = json.loads(run.output)
    return facts["version"], facts["library"], facts["folders"]


def whole(folder, release):
    """What `probe` gives if the cuDNN in `folder` runs, and nothing of another."""
    return release, str(folder / "libcudnn.so.9"), [str(folder)]


def as_system_installation(wheel, folder):
    """Lays a wheel's files out as NVIDIA's packages do: each under its full version, and a link."""
    folder.mkdir()
    for file in wheel.glob("libcudnn*.so.9"):
        versioned = folder / file.name.replace(".so.9", f".so.{version(wheel)}")
        shutil.copy(file, versioned)
        (folder / file.name).symlink_to(versioned.name)
    return folder


@pytest.fixture(scope="module")
def system_twin(folders, tmp_path_factory):
    """A system installation of the very release that this environment's wheel holds."""
    folder = as_system_installation(folders["pinned"], tmp_path_factory.mktemp("twin") / "lib")
    yield folder
    shutil.rmtree(folder)


def test_the_oldest_wheel_is_the_oldest_that_an_extra_allows(folders):
    bounds = re.findall(r"nvidia-cudnn-cu\d+>=([\d.]+)", (ROOT / "pyproject.toml").read_text())
    assert version(folders["oldest"]) == min(bounds, key=lambda v: [*map(int, v.split("."))])


@pytest.mark.parametrize("wheel", ["newest", "oldest"])
def test_every_layer_plans(folders, wheel):
    flags = (*PLAN, f"option=library={folders[wheel]}/libcudnn.so.9")
    run = run_command(ROOT, "algos", "tools/gpu_check/layers.textproto", *(f"--{f}" for f in flags))
    lines = run.output.splitlines()
    errors = [line for line in lines if re.search(r"  (failed|crashed): ", line)]
    assert run.status == (1 if errors else 0), run.output
    if wheel == "oldest":  # With no device, some of its engines give this in place of a refusal.
        errors = [line for line in errors if "CUDNN_STATUS_INTERNAL_ERROR (4000)" not in line]
    assert errors == []
    planned = {line.split()[0] for line in lines if " workspace=" in line}
    assert planned and planned == {line.split()[0] for line in lines}


@pytest.mark.parametrize(
    ("chosen", "other"), [("pinned", "newest"), ("newest", "pinned"), ("oldest", "newest")]
)
def test_the_chosen_library_runs_whole_beside_another(folders, chosen, other):
    folder = folders[chosen]
    option = "" if chosen == "pinned" else folder / "libcudnn.so.9"
    assert probe(option, folders[other]) == whole(folder, version(folder))


def test_a_system_installation_of_another_release_stays_out(folders, system_twin):
    newest = folders["newest"]
    assert probe(newest / "libcudnn.so.9", system_twin) == whole(newest, version(newest))


def test_a_system_installation_of_the_wheels_release_runs_whole_and_is_named(folders, system_twin):
    assert probe("", system_twin) == whole(system_twin, version(folders["pinned"]))


def refusal(folder, library, search_path):
    config = "input { dimension: [1, 8, 8, 8] } filter { dimension: [8, 8, 3, 3] }"
    (folder / "a.textproto").write_text(case(config))
    flags = (f"--nv_{flag}" for flag in (*PLAN, f"option=library={library}"))
    variables = {"LD_LIBRARY_PATH": str(search_path)}
    run = run_pytest(folder, "--proto_path=a.textproto", *flags, env=variables)
    assert (run.status, run.report) == (4, None), run.output
    return run.output


def test_a_named_library_that_cannot_keep_its_twin_out_stops(folders, system_twin, tmp_path):
    message = refusal(tmp_path, folders["pinned"] / "libcudnn.so.9", system_twin)
    assert f"Take {system_twin} off LD_LIBRARY_PATH" in message


@pytest.mark.parametrize("missing", ["graph", "heuristic"])
def test_a_gap_is_not_filled_from_another_cudnn(folders, tmp_path, missing):
    for file in folders["pinned"].glob("libcudnn*"):
        if missing not in file.name:
            (tmp_path / file.name).symlink_to(file)
    (tmp_path / "libcudnn.so.9").unlink()
    shutil.copy(folders["pinned"] / "libcudnn.so.9", tmp_path)
    message = refusal(tmp_path, tmp_path / "libcudnn.so.9", folders["newest"])
    assert f"libcudnn_{missing}.so.9" in message
    assert "LD_LIBRARY_PATH" in message
