"""A cache prefetch for numba kernels whose access pattern the hardware cannot predict."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core.cgutils import get_item_pointer, int32_t, voidptr_t

# Its declared type keeps the typing context, which callers do not pass.
intrinsic: Any = extending.intrinsic


@intrinsic
def prefetch_element(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Prefetch ``matrix[row, column]`` into the cache; a no-op if out of bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(matrix)(context, builder, values[0])
        item = builder.bitcast(
            get_item_pointer(context, builder, matrix, array, values[1:]), voidptr_t
        )
        value_type = ir.FunctionType(ir.VoidType(), [voidptr_t, int32_t, int32_t, int32_t])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=value_type)
        read_access, l2_locality, data_cache = int32_t(0), int32_t(2), int32_t(1)
        builder.call(function, [item, read_access, l2_locality, data_cache])

    return types.void(matrix, types.intp, types.intp), generate_code
