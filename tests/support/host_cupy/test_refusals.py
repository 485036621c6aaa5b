"""What the host CuPy does not know, or a GPU would fault on, is an error."""

import re

import numpy as np
import pytest

from tests.support.host_cupy.probes import launch
from tests.support.host_cupy.ptx.kernel import KernelFault
from tests.support.host_cupy.ptx.parse import UnknownPtx
from tests.support.host_cupy.ptx.translate import translate
from tests.support.host_cupy.redirect import UnknownCall

needs_cupy = pytest.mark.needs("cupy")
MODULE = """
.global .align 4 .u32 table;
.visible .entry probe(.param .u64 probe_param_0) {
  .reg .pred %p<3>; .reg .b32 %r<3>; .reg .f32 %f<3>; .reg .b64 %rd<3>;
  STATEMENT
  ret;
}"""


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("sin.approx.f32 %f1, %f2;", "`sin.approx.f32 %f1, %f2` in kernel probe: unknown instruc"),
        ("add.rz.f32 %f1, %f1, %f2;", "unknown modifier .rz"),
        ("add.sat.s32 %r1, %r1, %r2;", "unknown modifier .sat"),
        ("add.cc.u32 %r1, %r1, %r2;", "unknown modifier .cc"),
        ("add.ftz.f16 %r1, %r1, %r2;", "unknown modifier .ftz"),
        ("cvt.rz.f32.s32 %f1, %r1;", "unknown modifier .rz"),
        ("ld.const.u32 %r1, [%rd1];", "unknown modifier .const"),
        ("add.f16x2 %r1, %r1, %r2;", "exactly one known type"),
        ("fma.rm.f32 %f1, %f1, %f1, %f2;", "only with one of .rn"),
        ("setp.lt.and.s32 %p1, %r1, %r2, %p2;", "only with 3 operands"),
        ("setp.lt.s32 %p1|%p2, %r1, %r2;", "unknown operand %p1|%p2"),
        ("mov.u32 %r1, %clock;", "unknown operand %clock"),
        ("mov.u32 %r3, 0;", "unknown operand %r3"),
        ("ld.global.u32 %r1, [table];", "unknown operand table"),
        ("add.f32 %f1, %f1, 1;", "decimal literal 1"),
        ("bar.sync 1;", "only barrier 0"),
        ("{ .param .b64 argument; }", "directive `.param .b64 argument`"),
        ("{ .reg .b32 %r1; }", "hides a register"),
    ],
)
def test_unknown_ptx(statement, cause):
    with pytest.raises(UnknownPtx, match=re.escape(cause)):
        translate(MODULE.replace("STATEMENT", statement), "probe")


def test_only_the_named_kernel_is_translated():
    module = MODULE.replace("STATEMENT", "trap;") + ".visible .entry other() { brkpt; }"
    assert "return TRAPPED;" in translate(module, "probe")
    with pytest.raises(LookupError, match="no kernel prob"):
        translate(module, "prob")


@needs_cupy
@pytest.mark.parametrize(
    ("body", "error", "cause"),
    [
        ("a[t] = clock();", UnknownPtx, "%clock"),
        ("if (t == 40) __trap();", KernelFault, "reached a trap"),
        ("*(long long *)(a + 1) = t;", KernelFault, "misaligned address"),
        ("if (t < 2) __syncwarp(3);", KernelFault, "part of a warp"),
        ("if (t % 2) __syncwarp(); else __syncthreads();", KernelFault, "deadlocked"),
    ],
)
def test_a_bad_kernel_raises_through_cupy(cupy_on_host, body, error, cause):
    with pytest.raises(error, match=cause):
        launch(cupy_on_host, body, np.zeros(64, np.int32))


@needs_cupy
@pytest.mark.parametrize("block", [(1025,), (32, 33)])
def test_an_impossible_block_is_refused(cupy_on_host, block):
    with pytest.raises(ValueError, match="no GPU launches probe"):
        launch(cupy_on_host, "", np.zeros(1, np.int32), block=block)


@needs_cupy
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("runtime.mallocManaged", lambda cupy: cupy.cuda.malloc_managed(8)),
        ("runtime.profilerStart", lambda cupy: cupy.cuda.runtime.profilerStart()),
        ("runtime.ipcGetMemHandle", lambda cupy: cupy.cuda.runtime.ipcGetMemHandle(0)),
        ("driver.linkCreate", lambda cupy: cupy.cuda.function.LinkState()),
        ("device attribute 16", lambda cupy: cupy.cuda.runtime.deviceGetAttribute(16, 0)),
        ("cublas.dasum", lambda cupy: cupy.cuda.cublas.dasum),
        ("thrust.sort", lambda cupy: cupy.ones(3).sort()),
    ],
)
def test_unknown_calls(cupy_on_host, name, call):
    with pytest.raises(UnknownCall, match=name):
        call(cupy_on_host)
