"""Threads that compiled code can hand tasks to, without the interpreter's lock.

The caller takes tasks too, and waits only for those that a helper has begun. So it needs no helper: not in a forked
process, and not while another caller has them. numba's own pools abort in the one case or the other.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVarTuple

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils

from engine.cpu.threads import cores
from engine.jit import inline, kernel, unlocked
from engine.structs import Integers

Arguments = TypeVarTuple("Arguments")

_MOST_WORKERS = 256
_SPINS, _YIELDS = 100_000, 300
"""Each lasts about a tenth of a millisecond, which is what waking a thread can take."""
_TURNS = 16
"""A worker takes its share of the tasks in about this many runs."""

# The words of the board. An offer has three digits in base _RADIX: the workers wanted, and the range of tasks left.
_OFFER, _DONE, _BUSY, _FUNCTION, _ARGUMENTS, _TASKS, _ASLEEP = 0, 8, 16, 17, 18, 19, 24
_LOCKS, _RADIX = _ASLEEP + _MOST_WORKERS, 1 << 26

_WORD = ir.IntType(64)
_TASK = ir.FunctionType(ir.VoidType(), [_WORD] * 3)
_board = np.zeros(_LOCKS + _MOST_WORKERS, np.int64)
_helpers: list[threading.Thread] = []
_starting = threading.Lock()
binding.add_symbol("trackerd_board", _board.ctypes.data)

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.intp, types.intc))
_release = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))
_holds_interpreter = types.ExternalFunction("PyGILState_Check", types.intc())
_leave_interpreter = types.ExternalFunction("PyEval_SaveThread", types.intp())
_enter_interpreter = types.ExternalFunction("PyEval_RestoreThread", types.void(types.intp))
_yield = types.ExternalFunction("sched_yield", types.intc())


def start_workers(wanted: int) -> int:
    """How many workers may share a job, the caller included. Starts the helpers that are lacking."""
    workers = min(wanted, cores(), _MOST_WORKERS) if wanted > 1 else 1
    with _starting:
        for worker in range(len(_helpers) + 1, workers):
            _board[_ASLEEP + worker], _board[_LOCKS + worker] = 0, _new_lock()
            _help.compile((types.int64[::1], types.int64))  # type: ignore[attr-defined]
            helper = threading.Thread(target=_help, args=(_board, worker), name="trackerd-worker", daemon=True)
            helper.start()
            _helpers.append(helper)
    return workers


def _forget_helpers() -> None:
    _helpers.clear()
    _board[:] = 0
    _starting.release()


os.register_at_fork(before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_forget_helpers)


@inline
def parallel_for(
    function: Callable[[int, int, *Arguments], None], tasks: int, workers: int, *arguments: *Arguments
) -> None:
    """Call the kernel `function(task, worker, *arguments)` for each task, in any order, and wait for them all.

    No two calls with the same `worker` overlap, so it may choose their scratch. Nothing else may depend on it.
    """
    address, packed = _pack(function, arguments)
    _share(address, packed, tasks, workers)


@kernel
def _share(function: int, arguments: int, tasks: int, workers: int) -> None:
    if min(tasks, workers) < 2 or not _swap(_BUSY, 0, 1):
        for task in range(tasks):
            _call(function, arguments, task, 0)
        return
    _write(_FUNCTION, function)
    _write(_ARGUMENTS, arguments)
    _write(_TASKS, tasks)
    _write(_DONE, 0)
    _write(_OFFER, workers * _RADIX**2 + tasks)
    for worker in range(1, min(tasks, workers)):
        if _swap(_ASLEEP + worker, 1, 0):
            _release(_read(_LOCKS + worker))
    spins = 0
    while _read(_DONE) < tasks:
        spins += not _work(0)
        if spins > _SPINS:
            # The helper may be waiting for this core; or for the interpreter, if a user's model prints.
            state = _leave_interpreter() if _holds_interpreter() else 0
            _yield()
            if state:
                _enter_interpreter(state)
    _write(_BUSY, 0)


@kernel
def _work(worker: int) -> bool:
    """Do a run of tasks, if any are on offer. The job cannot change while one that was taken is not done."""
    offer = _read(_OFFER)
    workers, low, high = offer // _RADIX**2, offer // _RADIX % _RADIX, offer % _RADIX
    if low == high or worker >= workers:
        return False
    run = min(high - low, 1 + _read(_TASKS) // (_TURNS * workers))
    # Taking from opposite ends, workers meet in one job the data that they left in their caches in the last.
    first, rest = (high - run, offer - run) if worker % 2 else (low, offer + run * _RADIX)
    if _swap(_OFFER, offer, rest):
        function, arguments = _read(_FUNCTION), _read(_ARGUMENTS)
        for task in range(first, first + run):
            _call(function, arguments, task, worker)
        _add(_DONE, run)
    return True


@unlocked
def _help(board: Integers, worker: int) -> None:
    """Never returns, and so keeps the board alive while Python shuts down."""
    while len(board):
        _acquire(board[_LOCKS + worker], 1)
        idle = 0
        while idle < _YIELDS:
            idle = 0 if _work(worker) else idle + 1
            if idle:
                _yield()
        _write(_ASLEEP + worker, 1)


def _word(builder: Any, index: Any) -> Any:
    module = builder.module
    board = module.globals.get("trackerd_board") or ir.GlobalVariable(module, ir.ArrayType(_WORD, 0), "trackerd_board")
    return builder.gep(board, [_WORD(0), index])


def _on_words(emit: Callable[..., Any], count: int) -> Any:
    """The signature and code of an intrinsic that takes so many integers, and gives one."""
    return types.int64(*[types.int64] * count), lambda context, builder, _, words: emit(builder, *words) or _WORD(0)


_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


@_intrinsic
def _read(typing: Any, index: Any) -> Any:
    return _on_words(lambda builder, index: builder.load_atomic(_word(builder, index), "seq_cst", 8), 1)


@_intrinsic
def _write(typing: Any, index: Any, value: Any) -> Any:
    return _on_words(lambda builder, index, new: builder.atomic_rmw("xchg", _word(builder, index), new, "seq_cst"), 2)


@_intrinsic
def _add(typing: Any, index: Any, value: Any) -> Any:
    return _on_words(lambda builder, index, more: builder.atomic_rmw("add", _word(builder, index), more, "seq_cst"), 2)


@_intrinsic
def _swap(typing: Any, index: Any, old: Any, new: Any) -> Any:
    """Whether the word was `old`, and so has become `new`."""

    def emit(builder: Any, index: Any, old: Any, new: Any) -> Any:
        result = builder.cmpxchg(_word(builder, index), old, new, "seq_cst", "seq_cst")
        return builder.zext(builder.extract_value(result, 1), _WORD)

    return _on_words(emit, 3)


@_intrinsic
def _call(typing: Any, function: Any, arguments: Any, task: Any, worker: Any) -> Any:
    def emit(builder: Any, function: Any, *words: Any) -> None:
        builder.call(builder.inttoptr(function, _TASK.as_pointer()), words)

    return _on_words(emit, 4)


@_intrinsic
def _pack(typing: Any, function: Any, arguments: Any) -> Any:
    """The addresses of a _TASK that calls the kernel, and of the arguments, which lie on the caller's stack."""
    called = typing.resolve_function_type(function, (types.int64, types.int64, *arguments), {})

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        packed = cgutils.alloca_once_value(builder, values[1])
        task = ir.Function(builder.module, _TASK, builder.module.get_unique_name("task"))
        task.linkage, inner = "internal", ir.IRBuilder(task.append_basic_block())
        given = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(task.args[0], packed.type)))
        compiled = function.dispatcher.overloads[called.args]
        context.call_internal_no_propagate(inner, compiled.fndesc, called, [*task.args[1:], *given])
        inner.ret_void()
        context.add_linking_libs([compiled.library])
        return context.make_tuple(builder, signature.return_type, [builder.ptrtoint(p, _WORD) for p in (task, packed)])

    return types.UniTuple(types.int64, 2)(function, arguments), emit
