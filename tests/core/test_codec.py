"""Dataclasses come back from their stored form, and nothing else does."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pytest

from streamgd.core.arrays import Array, Integers
from streamgd.core.codec import LOWER_TRIANGLE, TRANSIENT, decode, encode


@dataclass
class Shape:
    name: ClassVar[str]


@dataclass
class Circle(Shape):
    name: ClassVar[str] = "circle"
    radius: float


@dataclass
class Drawing:
    shapes: dict[str, list[Shape]]
    order: Integers
    overlaps: Array = field(metadata=LOWER_TRIANGLE)
    sizes: Array | None = None
    cache: int = field(default=0, metadata=TRANSIENT)


def stored():
    return encode(Drawing({"top": [Circle(2.0)]}, np.arange(2), np.array([[1.0, 2], [2, 0]]), cache=7))


def test_a_value_comes_back_without_what_is_transient():
    found = decode(Drawing, stored())
    assert (found.shapes, found.order.tolist(), found.sizes, found.cache) == ({"top": [Circle(2.0)]}, [0, 1], None, 0)
    assert found.overlaps.tolist() == [[1, 0], [2, 0]]


@pytest.mark.parametrize(
    "change",
    [{"order": np.zeros(2)}, {"sizes": np.arange(2)}, {"sizes": [1.0]}, {"shapes": {"top": [{"name": "squared"}]}}],
)
def test_another_type_is_refused(change):
    with pytest.raises((ValueError, TypeError, LookupError)):
        decode(Drawing, stored() | change)
