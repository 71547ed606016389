"""A value for numba that is `LANES` floats in vector registers.

numba vectorises only innermost loops, whose state must then pass through memory. With these, a
recurrence can keep its state in registers. LLVM splits them to fit whatever the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

LANES = 32
_instruction: Any = intrinsic  # whose first argument numba fills in, unknown to type checkers
_FLAGS = ("nnan", "nsz", "contract")


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> tuple[Any, Any]:
    vector = context.get_value_type(_Lanes(kind.dtype))
    start = builder.bitcast(
        context.make_array(kind)(context, builder, array).data, vector.as_pointer()
    )
    return builder.gep(start, [index], source_etype=vector), vector


@_instruction
def load(_: Any, array: Any, index: Any) -> Any:
    """Load the `index`-th run of `LANES` values of a contiguous array, without a bounds check."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, vector = _address(context, builder, array, *values)
        return builder.load(address, align=1, typ=vector)

    return _Lanes(array.dtype)(array, types.intp), build


@_instruction
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Store `lanes` as the `index`-th run of a contiguous array, without a bounds check."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2])[0], align=1)

    return types.void(array, types.intp, lanes), build


@_instruction
def spread(_: Any, array: Any, number: Any) -> Any:
    """Broadcast a number to every lane. The array only gives the element type."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        blank = ir.Constant(context.get_value_type(signature.return_type), None)
        first = builder.insert_element(blank, values[1], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, zeros)

    return _Lanes(array.dtype)(array, array.dtype), build


def _lane_by_lane(emit: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(_: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda context, builder, signature, values: emit(builder, *values)

    return intrinsic(typed)


def _as_operator(symbol: Any, instruction: str) -> None:
    apply = _lane_by_lane(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FLAGS))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, _Lanes) else None)


lesser = _lane_by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
greater = _lane_by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_as_operator(operator.add, "fadd")
_as_operator(operator.sub, "fsub")
_as_operator(operator.mul, "fmul")
