"""Triton operations that give the same results on a GPU and in the interpreter."""

# Triton treats annotations as part of its language, so the kernels cannot have Python types.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl

_IS_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
# A finite substitute for -inf, so that a fully masked row never computes inf - inf.
MASK_VALUE = tl.constexpr(-3.0e38)


@triton.jit
def dot(a, b, accumulator=None):
    """Compute `a @ b`, plus `accumulator` if given, without rounding the inputs to TF32."""
    if _IS_INTERPRETED:  # The interpreter would multiply the bit patterns of bf16 as integers.
        a, b = a.to(tl.float32), b.to(tl.float32)
    # The default for float32 is TF32, with a 10-bit mantissa. 16-bit inputs ignore the setting.
    return tl.dot(a, b, accumulator, input_precision="ieee")


@triton.jit
def round_to_dtype(x, dtype: tl.constexpr):
    """Round float32 `x` to the nearest value of `dtype`."""
    if _IS_INTERPRETED and dtype == tl.bfloat16:  # The interpreter would truncate.
        # bf16 drops the low 16 bits, so adding half of their range rounds to the nearest value.
        x = (x.to(tl.int32, bitcast=True) + 0x8000).to(tl.float32, bitcast=True)
    return x.to(dtype)
