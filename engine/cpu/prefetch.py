"""Asking for memory before it is needed, from a loop that has no use for memory itself.

Among many targets a state has left the cache by its next step, and waiting for it can take a quarter of the step.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from engine.jit import inline
from engine.structs import Vector


@inline
def prefetch(ahead: Vector | None, turn: int, turns: int) -> None:
    """One of so many turns through `ahead`. It changes nothing but the cache, and keeps a loop from vectorising."""
    if ahead is not None:
        _prefetch(ahead, turn * (len(ahead) // max(turns, 1)))


def _typed(typing: Any, row: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(row)(context, builder, arguments[0]).data, [arguments[1]])
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        # To read, to keep at all levels, and as data.
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *map(word, (0, 3, 1))]
        )

    return types.void(row, types.int64), emit


_prefetch = extending.intrinsic(_typed)
