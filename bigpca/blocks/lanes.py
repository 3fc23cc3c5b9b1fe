"""A cache line of floats as one value inside a numba kernel.

The compiler unrolls a loop over 8 or 16 columns instead of vectorising it. These vectors are LLVM's
own, which it maps to whatever registers the processor has.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from bigpca.blocks import CACHE_LINE


class _Lane(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lane({dtype})")


@register_model(_Lane)
class _LaneModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lane: _Lane) -> None:
        element = manager.lookup(lane.dtype).get_value_type()
        super().__init__(manager, lane, ir.VectorType(element, 8 * CACHE_LINE // lane.dtype.bitwidth))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    vector = context.get_value_type(_Lane(signature.args[0].dtype))
    return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [arguments[1]])


@intrinsic
def load(typing: Any, array: Any, position: Any) -> Any:
    """The lane at a position of a contiguous array, counted in lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _Lane(array.dtype)(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, position: Any, lane: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.none(array, types.intp, _Lane(array.dtype)), generate


@intrinsic
def zero(typing: Any, array: Any) -> Any:
    """A lane of zeros of an array's type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return _Lane(array.dtype)(array), generate


@intrinsic
def add_scaled(typing: Any, total: Any, factor: Any, lane: Any) -> Any:
    """``total + factor * lane``, with the factor rounded to the lanes' type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, index = arguments[0].type, ir.IntType(32)
        first = builder.insert_element(ir.Constant(vector, ir.Undefined), arguments[1], index(0))
        spread = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(index, vector.count), None))
        return builder.fadd(arguments[0], builder.fmul(spread, arguments[2], flags=["contract"]), flags=["contract"])

    return total(total, total.dtype, total), generate
