"""Compiler options, and the decorators that apply them."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numba
from numba import extending
from numba.core import codegen, compiler, event

from engine.code_cache import CodeCache, cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger(__name__)

# Kernels run without numba's allocator: they cannot allocate, and they count no references.
# Of the fastmath flags only fused multiply-add is on, since NaN marks an unobserved value.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: Function) -> Function:
    """Compile a function that only compiled code calls."""
    return _internal(function)


def inline(function: Function) -> Function:
    """A small kernel that dissolves into its caller, so that a loop round it still vectorises."""
    return _internal(function, forceinline=True)


def reduction(function: Function) -> Function:
    """A kernel whose sums may be reordered, which lets them vectorise."""
    return _internal(function, fastmath={"contract", "reassoc"}, forceinline=True)


def shared(function: Function) -> Function:
    """A small function that stays plain Python, and that kernels can call too."""
    return cast(Function, extending.register_jitable(**OPTIONS, forceinline=True)(function))


class _Unoptimised(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCompiler(compiler.Compiler):
    """Stops at LLVM's code, which is then optimised once, in the entry that links it.

    numba would optimise a kernel and emit its machine code again at each level of the calls above it,
    which more than doubles the first start.
    """

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.flags.no_compile = True
        state.library = _Unoptimised(state.targetctx.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        # The entry point serves only as a key, but has to be a built-in that is this result's alone.
        result = result._replace(entry_point={}.update)
        state.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


def _internal(function: Function, **options: Any) -> Function:
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": _KernelCompiler}
    dispatcher = numba.njit(**OPTIONS | options)(function)
    # Left to itself, numba compiles a function again for each integer constant that is passed to it.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(
        tuple(each if isinstance(each, _One) else numba.types.unliteral(each) for each in args), kws
    )
    return cast(Function, dispatcher)


class _One(numba.types.IntegerLiteral):
    pass


extending.register_model(_One)(extending.models.IntegerModel)


@extending.intrinsic
def _one_lane(typing: Any) -> Any:
    return _One(1)(), lambda context, *_: context.get_constant(numba.int64, 1)


if TYPE_CHECKING:

    def one_lane() -> int:
        """1, for which each kernel that it reaches is compiled once more, without its loops over lanes."""

else:
    one_lane = _one_lane


def entry(function: Function) -> Function:
    """Compile a function that Python calls, and keep the result on disk under its name."""
    dispatcher = numba.njit(**OPTIONS)(function)
    if cache_folder():
        dispatcher._cache = CodeCache(function)
    return cast(Function, dispatcher)


def unlocked(function: Function) -> Function:
    """An entry that runs for long, and lets other threads run meanwhile."""
    dispatcher: Any = entry(function)
    dispatcher.targetoptions["nogil"] = True
    return cast(Function, dispatcher)


class _CompileNotice(event.Listener):
    """Says once why the program has gone quiet. numba raises the event only on a cache miss."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("engine."):
            self.given = True
            log.warning("compiling for this machine: up to a minute, once for each kind of model and use")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
