"""A compiler pass that spares each access to an array the test for a negative index.

So in a kernel only a constant index may count from the end.
"""

from typing import Any

from numba import types
from numba.core import ir
from numba.core.compiler_machinery import FunctionPass, register_pass


@register_pass(mutates_CFG=False, analysis_only=False)
class UnsignedIndices(FunctionPass):  # type: ignore[misc]
    """Retypes the variable indices of arrays as unsigned."""

    _name = "streamgd_unsigned_indices"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for access, signature in list(state.calltypes.items()):
            indexes = isinstance(access, ir.SetItem) or getattr(access, "op", None) == "getitem"
            if indexes and isinstance(signature.args[0], types.Array):
                array, index, *value = state.calltypes.pop(access).args
                state.calltypes[access] = signature.replace(args=(array, _unsigned(index), *value))
        return True


def _unsigned(index: Any) -> Any:
    """Return the type of an index, or of a tuple of them, with its integers made unsigned."""
    if isinstance(index, types.BaseTuple):
        return types.BaseTuple.from_types([*map(_unsigned, index)])
    return types.uintp if isinstance(index, types.Integer) else index
