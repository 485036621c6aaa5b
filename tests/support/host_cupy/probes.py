"""Small kernels that the tests of this package run through CuPy."""

import math

import numpy as np

from nvlibs_test.core.arrays import bits

# The C type and the constraint of inline assembly, by the bytes in an operand.
_REGISTERS = {2: ("short", "h"), 4: ("int", "r"), 8: ("long long", "l")}
_KERNEL = """extern "C" __global__ void probe({parameters}, int size) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size) asm("{assembly}" : {output} : {inputs});
}}"""


def execute(cupy, assembly, dtype, *sources):
    """Runs PTX on each element. A bare mnemonic gets the operands %0, %1 and so on."""
    arrays = [np.zeros(len(sources[0]), dtype), *sources]
    if "%" not in assembly:
        assembly += f" {', '.join(f'%{i}' for i in range(len(arrays)))};"
    c_types, constraints = zip(*(_REGISTERS[array.itemsize] for array in arrays))
    source = _KERNEL.format(
        parameters=", ".join(f"{c_type} *a{i}" for i, c_type in enumerate(c_types)),
        assembly=assembly,
        output=f'"={constraints[0]}"(a0[i])',
        inputs=", ".join(f'"{constraints[i]}"(a{i}[i])' for i in range(1, len(arrays))),
    )
    on_device, size = [cupy.asarray(bits(array)) for array in arrays], len(arrays[0])
    cupy.RawKernel(source, "probe")((math.ceil(size / 96),), (96,), (*on_device, np.int32(size)))
    return on_device[0].get().view(dtype)


def launch(cupy, body, array, grid=(1,), block=(64,)):
    """Runs CUDA C on a copy of `array`, which it knows as `a`."""
    c_type = {"int32": "int", "float32": "float"}[array.dtype.name]
    source = f'extern "C" __global__ void probe({c_type} *a) {{ int t = threadIdx.x; {body} }}'
    on_device = cupy.asarray(array)
    cupy.RawKernel(source, "probe")(grid, block, (on_device,))
    return on_device.get()
