"""Tells Numba how to compile the primitive `reference`.

Numba copies a tuple, word by word, at each call and each use. For a tuple of many arrays that takes longer to
compile than all the rest. A reference is one word, and is gone once the helpers have been inlined.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_builtin, lower_getattr_generic, models, register_model, type_callable

from streamgd.jit.primitives import reference


class Reference(types.Type):  # type: ignore[misc]
    """Numba's type for a pointer to a named tuple of the type `target`."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"reference{target._code}")


class _Members(AttributeTemplate):  # type: ignore[misc]
    """Gives each attribute of a reference the type of the tuple's field of that name."""

    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> Any:
        return dict(zip(kind.target.fields, kind.target, strict=True)).get(name)


def _model(manager: Any, kind: Reference) -> Any:
    """Return how a reference is laid out in LLVM, which is as one pointer."""
    return models.PrimitiveModel(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


infer_getattr(_Members)
register_model(Reference)(_model)
type_callable(reference)(lambda _context: lambda target: Reference(target))


@lower_builtin(reference, types.BaseNamedTuple)  # type: ignore[untyped-decorator]
def _reference(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    """Emit the code that puts the tuple on the stack and takes its address."""
    return cgutils.alloca_once_value(builder, values[0])


@lower_getattr_generic(Reference)  # type: ignore[untyped-decorator]
def _member(_context: Any, builder: Any, kind: Reference, value: Any, name: str) -> Any:
    """Emit the code that loads one field through a reference."""
    return builder.load(cgutils.gep_inbounds(builder, value, 0, kind.target.fields.index(name)))
