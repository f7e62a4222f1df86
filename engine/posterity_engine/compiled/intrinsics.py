"""The few operations that kernels need and numba's Python cannot express."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from posterity_engine.compiled.symbols import symbol

_DOUBLE, _LONG, _INT = ir.DoubleType(), ir.IntType(64), ir.IntType(32)


def _flatten(context: Any, builder: Any, kinds: Any, packed: Any) -> list[Any]:
    """A tuple's members as C values: an array becomes the address of its first element."""
    return [
        context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
        for kind, value in zip(kinds, cgutils.unpack_tuple(builder, packed), strict=True)
    ]


@intrinsic
def invoke(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the callback at `address`, which returns a float, with a tuple of numbers and arrays."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = _flatten(context, builder, signature.args[1], args[1])
        prototype = ir.FunctionType(_DOUBLE, [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], prototype.as_pointer()), values)

    return types.float64(types.int64, arguments), generate


def fortran(routine: str) -> Any:
    """A BLAS or LAPACK routine that takes a tuple: numbers go by reference, and a letter as its code."""

    @intrinsic
    def call(typing: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointers = []
            for value in _flatten(context, builder, signature.args[0], args[0]):
                if isinstance(value.type, ir.IntType):
                    value = cgutils.alloca_once_value(builder, builder.trunc(value, _INT))
                elif value.type == _DOUBLE:
                    value = cgutils.alloca_once_value(builder, value)
                pointers.append(builder.bitcast(value, cgutils.voidptr_t))
            prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
            builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol(routine)), pointers)
            return context.get_dummy_value()

        return types.none(arguments), generate

    return call


def polynomial(coefficients: Sequence[float]) -> Any:
    """Horner's rule as straight-line code, lowest power first; a loop here would stop its caller vectorising."""

    @intrinsic
    def evaluate(typing: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            fused = builder.module.declare_intrinsic("llvm.fmuladd", [_DOUBLE], ir.FunctionType(_DOUBLE, [_DOUBLE] * 3))
            value = ir.Constant(_DOUBLE, float(coefficients[-1]))
            for coefficient in coefficients[-2::-1]:
                value = builder.call(fused, [value, args[0], ir.Constant(_DOUBLE, float(coefficient))])
            return value

        return types.float64(types.float64), generate

    return evaluate


@intrinsic
def bits_of(typing: Any, x: Any) -> Any:
    return types.int64(types.float64), lambda context, builder, signature, args: builder.bitcast(args[0], _LONG)


@intrinsic
def from_bits(typing: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda context, builder, signature, args: builder.bitcast(args[0], _DOUBLE)
