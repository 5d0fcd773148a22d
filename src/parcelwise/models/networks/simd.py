"""Short vectors for numba, which hold all the channels of one node in registers.

Numba vectorises only long innermost loops. A layer has as few as one to eight channels, where
setting up such a loop costs several times the arithmetic.
"""

import operator
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core.cgutils import alloca_once, get_item_pointer, unpack_tuple
from numba.extending import models, overload, register_model

# Its declared type keeps the typing context, which callers do not pass.
intrinsic: Any = extending.intrinsic
# Allows fused multiply-add instructions.
_FMA_FLAGS = ("contract",)
_INT = ir.IntType(32)
# The unroll factor: enough vectors to saturate the multipliers without spilling registers.
BLOCK = 8


class Vector(types.Type):
    def __init__(self, dtype: types.Float, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


@cache
def encode_width(width: int) -> np.ndarray:
    """Encode ``width`` in a dtype, so that a kernel is compiled and cached once for each width."""
    return np.zeros(1, [("lanes", np.uint8, (width,))])


@njit(cache=True, inline="always")
def get_first_block(items: np.ndarray) -> tuple:
    """Return the first ``BLOCK`` (8) items as a tuple, which can stay in registers."""
    return items[0], items[1], items[2], items[3], items[4], items[5], items[6], items[7]


def _index_row(context: Any, builder: Any, signature: Any, values: Any, vector: Vector) -> Any:
    array_type, index_type = signature.args[:2]
    *outer, row = (
        context.cast(builder, value, value_type, types.intp)
        for value, value_type in zip(unpack_tuple(builder, values[1]), index_type, strict=True)
    )
    array = context.make_array(array_type)(context, builder, values[0])
    matrix = get_item_pointer(context, builder, array_type, array, [*outer, *[row.type(0)] * 2])
    # The width is a constant, unlike the array's strides, so adjacent rows need no registers.
    first = builder.gep(matrix, [builder.mul(row, row.type(vector.width))])
    return builder.bitcast(first, context.get_value_type(vector).as_pointer())


@intrinsic
def load_row(typing: Any, array: Any, index: Any, width: Any) -> Any:
    """Read ``array[*index, :]`` from a C-ordered array whose column count is ``width``."""
    vector = Vector(array.dtype, width.dtype.size)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_index_row(context, builder, signature, values, vector), align=1)

    return vector(array, index, width), generate_code


@intrinsic
def store_row(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write ``array[*index, :]``."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _index_row(context, builder, signature, values, vector), align=1)

    return types.void(array, index, vector), generate_code


@intrinsic
def add_to_row(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add to ``array[*index, :]``."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _index_row(context, builder, signature, values, vector)
        result = builder.fadd(builder.load(address, align=1), values[2], flags=_FMA_FLAGS)
        builder.store(result, address, align=1)

    return types.void(array, index, vector), generate_code


@intrinsic
def create_zeros(typing: Any, like: Any, width: Any) -> Any:
    """Return a vector of zeros, with the dtype of the array ``like``."""
    vector = Vector(like.dtype, width.dtype.size)
    return vector(like, width), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def allocate_registers(typing: Any, like: Any, width: Any) -> Any:
    """Return an array of ``BLOCK`` vectors on the stack, which the compiler keeps in registers."""
    value_type, n_lanes = types.Array(like.dtype, 2, "C"), width.dtype.size

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, size = context.make_array(value_type)(context, builder), like.dtype.bitwidth // 8
        data = alloca_once(builder, context.get_data_type(like.dtype), BLOCK * n_lanes)
        intp = context.get_value_type(types.intp)
        shape, strides = [intp(BLOCK), intp(n_lanes)], [intp(n_lanes * size), intp(size)]
        context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
        )
        return array._getvalue()

    return value_type(like, width), generate_code


@intrinsic
def sum_lanes(typing: Any, vector: Any) -> Any:
    """Return the sum of the elements of ``vector``."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = values[0].type.element
        function = builder.module.declare_intrinsic(
            f"llvm.vector.reduce.fadd.v{vector.width}f{vector.dtype.bitwidth}",
            fnty=ir.FunctionType(element, [element, values[0].type]),
        )
        return builder.call(function, [element(0), values[0]], fastmath=("reassoc",))

    return vector.dtype(vector), generate_code


def _overload_operator(operation: Any, instruction: str) -> None:
    """Define ``vector (operation) other``, where ``other`` is a vector or a scalar."""

    @intrinsic
    def apply_operator(typing: Any, vector: Any, other: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            left, right = values
            if not isinstance(other, Vector):
                number = context.cast(builder, right, other, vector.dtype)
                first = builder.insert_element(left, number, _INT(0))
                lane_0 = ir.VectorType(_INT, vector.width)(None)
                right = builder.shuffle_vector(first, first, lane_0)
            return getattr(builder, instruction)(left, right, flags=_FMA_FLAGS)

        return vector(vector, other), generate_code

    # numba requires the same signature as the lambda's, so there are no annotations.
    @overload(operation)
    def select_implementation(vector, other):  # type: ignore[no-untyped-def]
        if isinstance(vector, Vector):
            return lambda vector, other: apply_operator(vector, other)
        return None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.iadd, "fadd")
_overload_operator(operator.mul, "fmul")
