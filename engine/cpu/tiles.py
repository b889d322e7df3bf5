"""A vector times a matrix, with the sums held in registers.

From plain loops the compiler makes code that stores and reloads them for each row, at several times the cost.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from engine.jit import inline
from engine.structs import Matrix, Vector


def _tile(width: int) -> Any:
    """(matrix, vector, out, first, rows): `width` entries of the product, from column `first` on."""
    floats, zero = ir.VectorType(ir.DoubleType(), width), ir.IntType(32)(0)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = zip(signature.args[:3], arguments, strict=False)
        matrix, vector, out = (context.make_array(kind)(context, builder, value) for kind, value in arrays)
        first, rows = arguments[3:]

        def tile_at(array: Any, start: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [builder.add(start, first)]), floats.as_pointer())

        def term(row: Any) -> Any:
            factor = builder.insert_element(floats(None), builder.load(builder.gep(vector.data, [row])), zero)
            factors = builder.shuffle_vector(factor, factor, ir.VectorType(zero.type, width)(None))
            entries = builder.load(tile_at(matrix, builder.mul(row, builder.extract_value(matrix.shape, 1))), align=8)
            return builder.fmul(factors, entries, flags=["contract"])

        # A narrow tile takes turns between two sums, so that a row need not wait for the one before.
        nothing = [floats([-0.0] * width)] * (width < 32)
        sums = [cgutils.alloca_once_value(builder, each) for each in (*nothing, term(rows.type(0)))]
        with cgutils.for_range(builder, rows, start=rows.type(1)) as loop:
            oldest, *others = map(builder.load, sums)
            for value, place in zip(
                (*others, builder.fadd(oldest, term(loop.index), flags=["contract"])), sums, strict=True
            ):
                builder.store(value, place)
        builder.store(reduce(builder.fadd, map(builder.load, sums)), tile_at(out, rows.type(0)), align=8)

    def typed(typing: Any, matrix: Any, vector: Any, out: Any, first: Any, rows: Any) -> Any:
        contiguous = matrix.layout == vector.layout == out.layout == "C"
        return (types.void(matrix, vector, out, types.int64, types.int64), emit) if contiguous else None

    return extending.intrinsic(typed)


_tile_32, _tile_16, _tile_4, _tile_1 = map(_tile, (32, 16, 4, 1))


@inline
def multiply(matrix: Matrix, vector: Vector, out: Vector, count: int) -> None:
    """out = vector · matrix, which is `count` square."""
    for first in range(0, count & -32, 32):
        _tile_32(matrix, vector, out, first, count)
    if count & 16:
        _tile_16(matrix, vector, out, count & -32, count)
    for first in range(count & -16, count & -4, 4):
        _tile_4(matrix, vector, out, first, count)
    for first in range(count & -4, count):
        _tile_1(matrix, vector, out, first, count)
