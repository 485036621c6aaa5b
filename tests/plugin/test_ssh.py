"""xdist's workers behind real ssh servers."""

import pytest

from tests.support.gate_kernels import ENV, write_cases
from tests.support.running import ROOT, run_pytest
from tests.support.sshd import SSHD, remote_host

# On the doomed host a call kills the pytest that ssh started, and the second time the test's sshd
# too. The other host waits for that, so that it leaves some items.
KERNEL = """
import os, pathlib, signal, time
from tests.support import faulty_kernels

def f(call):
    if os.environ["SIDE"] == "doomed":
        if os.path.exists("struck"):
            os.kill(int(pathlib.Path("pid").read_text()), signal.SIGKILL)
            open("down", "w").close()
        open("struck", "w").close()
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(60)
    while not os.path.exists("../doomed/down"):
        time.sleep(0.02)
    faulty_kernels.zeros(call)
"""


def run_on(folder, *gateways):
    write_cases(folder, 8)
    (folder / "known").write_text('known_failure { id: "*" kind: "*" reason: "mine" }')
    (folder / "kernel.py").write_text(KERNEL)
    flags = ["--proto_path=cases.textproto", "--nv_known=known", "--nv_backend=kernel.py:f"]
    flags += ["--nv_timeout=300", "-d", *(f"--tx={gateway}" for gateway in gateways)]
    return run_pytest(folder, *flags, env=ENV)


def host(folder, side):
    return remote_host(folder / side, PYTHONPATH=ROOT, SIDE=side)


@pytest.mark.needs("xdist", SSHD)
def test_a_lost_worker_costs_one_item_even_if_its_host_goes_down(tmp_path):
    with host(tmp_path, "doomed") as doomed, host(tmp_path, "sound") as sound:
        done = run_on(tmp_path, doomed, sound)
        again = run_on(tmp_path, doomed)
    assert (done.status, "INTERNALERROR" in done.output) == (1, False), done.output
    assert sorted(row["outcome"] for row in done.rows) == ["crashed"] * 2 + ["known"] * 6
    assert {row["check"] for row in done.rows if row["outcome"] == "crashed"} == {"worker_lost"}
    assert "cannot reach a Python at" in done.output
    assert (again.status, "Traceback" in again.output) == (4, False), again.output
    assert "cannot reach a Python at" in again.output and "ssh=doomed" in again.output
