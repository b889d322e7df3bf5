"""Frozen dataclasses that compiled code can read.

A kernel receives a struct as one pointer to a table of 64-bit words, so a call costs the same however
many arrays and model functions the struct holds, and cached kernels stay valid whichever models it
points to. The Python object owns the arrays; both sides see the same memory. numba's own structref
does this too, but needs the reference counting that kernels run without.
"""

import dataclasses
from collections.abc import Iterator
from functools import cache
from types import MethodType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Union, cast, dataclass_transform, get_args, get_origin

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype
from numpy.typing import NDArray

from engine.jit import Function

Vector = Annotated[NDArray[np.float64], types.float64[::1]]
Matrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Cube = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]
Integers = Annotated[NDArray[np.int64], types.int64[::1]]
Indices = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Codes = Annotated[NDArray[np.uint8], types.uint8[::1]]
Flags = Annotated[NDArray[np.bool_], types.boolean[::1]]
Pattern = Annotated[NDArray[np.bool_], types.boolean[:, ::1]]

LOCAL_SIZE = 4

_WORD = ir.IntType(64)
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
_CLASSES: dict[str, type["Struct"]] = {}


class _StructType(types.Type):
    """Known by its name alone, so that it compares equal when read back from numba's cache."""


ANY_STRUCT = _StructType("any struct")
"""Of a field that holds structs of several classes, which compiled code only passes on."""


@dataclass_transform(frozen_default=True)
class Struct:
    """Base class. Fields are numbers, annotated arrays, annotated functions or None, structs, or tuples of structs."""

    _numba_type_: ClassVar[_StructType]
    _layout: ClassVar[dict[str, tuple[int, Any]]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        name = f"{cls.__module__}.{cls.__qualname__}"
        _CLASSES[name], cls._numba_type_, cls._layout = cls, _StructType(name), {}
        offset = 0
        for field in dataclasses.fields(cls):  # type: ignore[arg-type]
            kind = _numba_type(field.type)
            cls._layout[field.name] = offset, kind
            offset += 1 + getattr(kind, "ndim", 0)

    def __post_init__(self) -> None:
        owned: list[NDArray[Any]] = []
        words = [w for name, (_, kind) in self._layout.items() for w in _words(getattr(self, name), kind, owned)]
        table = np.array(words, np.int64)
        vars(self).update(_owned=[table, *owned], _address=table.ctypes.data)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy must build its own table: this one holds the addresses of this object's arrays.
        return type(self), tuple(getattr(self, name) for name in self._layout)


def _numba_type(annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        return annotation.__metadata__[0]
    if get_origin(annotation) is Union:
        return types.Optional(_numba_type(get_args(annotation)[0]))
    if get_origin(annotation) is tuple:
        return types.Array(get_args(annotation)[0]._numba_type_, 1, "C")
    return _SCALARS.get(annotation) or (ANY_STRUCT if annotation is Struct else annotation._numba_type_)


def pointer(*arguments: Any) -> Any:
    """The annotation of a field that holds an `@entry` function of these arguments, which returns nothing.

    The function is compiled when the struct is made, apart from its callers, who share it and stay cached.
    """
    return types.FunctionType(types.void(*map(_numba_type, arguments)))


def compiled_for(function: Function, *arguments: Any) -> Function:
    """An `@entry` without numba's look at its arguments' types, which takes a microsecond. They must be these."""
    return cast(Function, cast(Any, function).compile(tuple(map(_numba_type, arguments))))


_dtype = cache(as_dtype)


def _words(value: Any, kind: Any, owned: list[NDArray[Any]]) -> Iterator[int]:
    if isinstance(kind, types.Optional):
        yield from (0,) if value is None else _words(value, kind.type, owned)
    elif isinstance(kind, types.Array):
        if isinstance(value, tuple):
            value = np.array([item._address for item in value], np.int64)
            owned.append(value)
        elif value.dtype != _dtype(kind.dtype) or value.ndim != kind.ndim or not value.flags.carray:
            raise TypeError(f"expected {kind}, got {numba.typeof(value)}")
        yield value.__array_interface__["data"][0]
        yield from value.shape
    elif isinstance(kind, types.FunctionType):
        # Every struct is passed as one pointer, so a method of any can stand behind a field that takes `Struct`.
        owner: Any = type(value.__self__) if isinstance(value, MethodType) else None
        function = value.__func__ if owner else value
        known = vars(function).setdefault("_addresses", {})
        if (key := (id(kind), owner)) not in known:
            first, *rest = kind.signature.args
            compiled = function.get_compile_result(types.void(owner._numba_type_ if owner else first, *rest))
            known[key] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        yield known[key]
    elif isinstance(kind, _StructType):
        yield value._address
    else:
        yield int(np.float64(value).view(np.int64) if kind == types.float64 else value)


extending.register_model(_StructType)(extending.models.OpaqueModel)


def _interned(unboxer: Any, text: str) -> Any:
    """Made at the first call and kept: a new string for each would cost more than the rest of the call."""
    builder, api = unboxer.builder, unboxer.pyapi
    kept = cgutils.add_global_variable(builder.module, api.pyobj, builder.module.get_unique_name("interned"))
    kept.linkage, kept.initializer = "internal", api.pyobj(None)
    with builder.if_then(cgutils.is_null(builder, builder.load(kept)), likely=False):
        signature = ir.FunctionType(api.pyobj, [api.cstring])
        intern = cgutils.get_or_insert_function(builder.module, signature, "PyUnicode_InternFromString")
        builder.store(builder.call(intern, [unboxer.context.insert_const_string(builder.module, text)]), kept)
    return builder.load(kept)


@extending.unbox(_StructType)
def _unbox(_: _StructType, struct: Any, unboxer: Any) -> Any:
    address = unboxer.pyapi.object_getattr(struct, _interned(unboxer, "_address"))
    pointer = unboxer.pyapi.long_as_voidptr(address)
    unboxer.pyapi.decref(address)
    return extending.NativeValue(pointer)


@extending.infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct: _StructType, name: str) -> Any:
        return _CLASSES[struct.name]._layout.get(name, (None, None))[1]


@extending.lower_getattr_generic(_StructType)
def _load_field(context: Any, builder: Any, struct: _StructType, table: Any, name: str) -> Any:
    offset, kind = _CLASSES[struct.name]._layout[name]

    def word(index: int) -> Any:
        value = builder.load(builder.gep(builder.bitcast(table, _WORD.as_pointer()), [_WORD(offset + index)]))
        # The table never changes, so LLVM may lift these loads out of loops.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder)
        shape = [word(1 + axis) for axis in range(kind.ndim)]
        size = _WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        strides = [size]
        for extent in reversed(shape[1:]):
            strides.insert(0, builder.mul(strides[0], extent))
        populate_array(array, builder.inttoptr(word(0), array.data.type), shape, strides, size, meminfo=None)
        return array._getvalue()
    if isinstance(kind, types.Optional):
        optional = context.make_helper(builder, kind)
        optional.valid = builder.icmp_unsigned("!=", word(0), _WORD(0))
        optional.data = _function_at(context, builder, kind.type, word(0))
        return optional._getvalue()
    if isinstance(kind, types.FunctionType):
        return _function_at(context, builder, kind, word(0))
    if isinstance(kind, _StructType):
        return builder.inttoptr(word(0), cgutils.voidptr_t)
    if kind == types.float64:
        return builder.bitcast(word(0), ir.DoubleType())
    return context.cast(builder, word(0), types.int64, kind)


def _function_at(context: Any, builder: Any, kind: Any, address: Any) -> Any:
    function = cgutils.create_struct_proxy(kind)(context, builder)
    function.jit_addr = builder.inttoptr(address, cgutils.voidptr_t)
    return function._getvalue()


@extending.intrinsic
def _present(typing: Any, optional: Any) -> Any:
    def unwrap(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return context.make_helper(builder, optional, arguments[0]).data

    return optional.type(optional), unwrap


@extending.intrinsic
def _local_vector(typing: Any) -> Any:
    def allocate(context: Any, builder: Any, signature: Any, _: Any) -> Any:
        array = context.make_array(signature.return_type)(context, builder)
        data = cgutils.alloca_once(builder, ir.DoubleType(), size=LOCAL_SIZE)
        populate_array(array, data, [_WORD(LOCAL_SIZE)], [_WORD(8)], _WORD(8), meminfo=None)
        return array._getvalue()

    return _numba_type(Vector)(), allocate


if TYPE_CHECKING:

    def local_vector() -> Vector:
        """LOCAL_SIZE floats on the calling kernel's stack, which the compiler can keep in registers."""

    def present(function: Function | None) -> Function:
        """A function field that is known not to be None, in the form that compiled code can call."""

else:
    present, local_vector = _present, _local_vector
