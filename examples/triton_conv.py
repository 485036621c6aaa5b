"""A Triton kernel for 1x1 filters. Its interpreter runs without a GPU:

TRITON_INTERPRET=1 pytest --nv_suite=fitted --nv_backend=examples/triton_conv.py:conv
"""

import torch
import triton
import triton.language as tl

import nvlibs_test

TILE = 64


@triton.jit
def pointwise(x, w, y, pixels, channels, filters, TILE: tl.constexpr):
    p = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    k = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, channels, TILE):
        c = start + tl.arange(0, TILE)
        a = tl.load(x + p * channels + c[None, :], (p < pixels) & (c[None, :] < channels), 0.0)
        b = tl.load(w + k * channels + c[:, None], (k < filters) & (c[:, None] < channels), 0.0)
        total += tl.dot(a, b)
    tl.store(y + p * filters + k, total, (p < pixels) & (k < filters))


@nvlibs_test.kernel(
    arrays="torch",
    device="cuda" if torch.cuda.is_available() else "cpu",
    layouts=["NHWC"],
    where=lambda p: p.w.shape[2:] == (1, 1),
    numerics=nvlibs_test.Numerics(inputs="tf32", truncates=True),  # What tl.dot does on a GPU.
)
def conv(x, w, out):
    filters, channels = w.shape[:2]
    pixels = x.numel() // channels
    grid = (triton.cdiv(pixels, TILE), triton.cdiv(filters, TILE))
    pointwise[grid](x, w, out, pixels, channels, filters, TILE)
