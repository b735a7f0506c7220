"""Arguments and primitives mean the same in compiled code as in Python."""

import math
from typing import NamedTuple

import numpy as np
import pytest

from streamgd.batches.buffers import aligned, zeros
from streamgd.jit import (
    bytes_between,
    copy_record,
    count_ones,
    filled,
    flags,
    gather,
    helper,
    if_above,
    kernel,
    local,
    pointer,
    prefetch,
    reference,
    scatter_add,
    spans,
    stream,
    switch,
    total,
    trailing_zeros,
    transpose,
    within,
)


@pytest.fixture(autouse=True, params=[False, True], ids=["compiled", "python"])
def interpreted(request, monkeypatch):
    monkeypatch.setattr(flags, "INTERPRETED", request.param)


class Inner(NamedTuple):
    matrix: np.ndarray
    scale: float


class Outer(NamedTuple):
    row: int
    inner: Inner


@kernel
def scaled_row(outer, out):
    for j in range(len(out)):
        out[j] = outer.inner.matrix[outer.row, j] / outer.inner.scale


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, 1::2]])
def test_nested_tuples_and_strided_arrays(view):
    matrix = np.arange(24.0).reshape(4, 6)[view]
    out = np.zeros(matrix.shape[1])
    call = scaled_row.bind(Outer(1, Inner(matrix, 2.0)), out)
    matrix += 1  # a bound call sees the arrays as they are when it runs
    assert call.run() == 0
    np.testing.assert_array_equal(out, matrix[1] / 2)


@helper
def scale_corner(outer):
    outer.inner.matrix[outer.row, 0] *= outer.inner.scale


@kernel
def scale_by_reference(outer):
    scale_corner(reference(outer))


def test_a_reference_has_the_members_of_its_tuple():
    matrix = np.ones((2, 2))
    scale_by_reference(Outer(1, Inner(matrix, 3.0)))
    assert matrix.tolist() == [[1, 1], [3, 1]]


@kernel
def ratio(a, b):
    return a / b


def test_a_division_by_zero_is_infinite():
    assert (ratio(1.0, 0.0), ratio(3, 2)) == (math.inf, 1.5)


@kernel
def roots(values, out):
    summed = 0.0
    for j in spans(1, len(out)):
        root = math.sqrt(min(max(filled(within(values, j, len(out)), 4.0), 0.0), 9.0))
        out[j] = -root * 2 + 1
        summed += root
    return total(summed)


@pytest.mark.parametrize("width", [1, 2, 8, 9, 10, 26])
def test_vectors_at_any_width(width):
    values = np.random.default_rng(0).normal(4, 5, 40)
    values[1::5] = np.nan
    expected = np.sqrt(np.nan_to_num(values[1:width], nan=4).clip(0, 9))
    out = aligned(np.zeros(width))
    assert roots(values, out) == pytest.approx(expected.sum())
    np.testing.assert_allclose(out[1:], 1 - 2 * expected)


@kernel
def swap(address):
    memory = pointer(address, np.int32)
    prefetch(memory, 10**15)
    memory[0], memory[2] = memory[2], memory[0]


def test_a_pointer_reads_and_writes():
    values = np.array([-1, 2, 3], np.int32)
    swap(values.ctypes.data)
    assert list(values) == [3, 2, -1]


@kernel
def advance(records):
    copy = local(records[0])
    copy.step += 1
    copy.rate /= 2
    copy_record(copy, records[1])


def test_a_local_record_is_a_copy():
    records = np.array([(1, 3.0), (0, 0.0)], [("step", "i8"), ("rate", "f8")])
    advance(records)
    assert records.tolist() == [(1, 3.0), (2, 1.5)]


chosen = switch([lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b])


@kernel
def choose(code):
    return chosen(code, 5.0, 2.0)


def test_a_switch_calls_by_place():
    assert [choose(code) for code in range(3)] == [7, 3, 10]


@kernel
def refuse(value):
    if value < 0:
        raise ValueError("too small")
    return value


def test_an_exception_keeps_its_kind_and_words():
    with pytest.raises(ValueError, match="too small"):
        refuse(-1)
    assert refuse(1) == 1


@kernel
def digits_in(address, out):
    found = bytes_between(address, 48, 57)
    out[0], out[1], out[2] = found, count_ones(found), trailing_zeros(found)


@pytest.mark.parametrize("text", [b"ab3\xff/:09" * 8, b"x" * 63 + b"7", b"x" * 64])
def test_bytes_in_a_range_are_bits(text):
    codes, out = np.frombuffer(text, np.uint8), np.zeros(3, np.int64)
    digits_in(codes.ctypes.data, out)
    places = [n for n in range(64) if text[n : n + 1].isdigit()]
    assert [int(out[0]) % 2**64, *out[1:]] == [sum(1 << n for n in places), len(places), min(places, default=64)]


@kernel
def signs(values):
    values[0] = if_above(values[0], 0.0, 1.0, -1.0)
    for span in spans(1, len(values)):
        values[span] = if_above(values[span], 0.0, 1.0, -1.0)


def test_each_lane_chooses_for_itself():
    values = aligned(np.sin(np.arange(20.0)))
    signs(values)
    np.testing.assert_array_equal(values, np.where(np.sin(np.arange(20.0)) > 0, 1, -1))


@kernel
def turned(lines, tile, out):
    transpose(lines, 3, tile.ctypes.data, 10)
    for span in spans(0, len(out)):
        stream(out, span, tile[span])


def test_a_square_is_turned_and_streamed():
    lines, out = np.arange(96.0).reshape(8, 12), zeros((80,))
    turned(lines, zeros((80,)), out)
    np.testing.assert_array_equal(out.reshape(8, 10), np.pad(lines[:, 3:11].T, ((0, 0), (0, 2))))


@kernel
def last_plus(values, n):
    return values[-1] + values[n]


def test_a_constant_index_counts_from_the_end():
    assert last_plus(np.arange(5.0), 2) == 6


@kernel
def mix_records(addresses, read):
    for span in spans(0, len(addresses)):
        read[0][span], read[1][span], read[2][span], read[3][span] = gather(addresses, span)
    for span in spans(0, len(addresses)):
        changes = (read[1][span], -read[0][span], 1.0, read[2][span] * read[3][span])
        scatter_add(addresses, span, changes, (-math.inf, 0.0, -math.inf, -math.inf))


def test_records_are_gathered_and_a_repeated_one_gets_every_change():
    rng = np.random.default_rng(0)
    table, rows, read = rng.random((9, 6)), rng.integers(9, size=16), zeros((4, 16))
    before, expected = table[rows, :4].T, table.copy()
    np.add.at(expected[:, :4], rows, np.transpose([before[1], -before[0], np.ones(16), before[2] * before[3]]))
    mix_records(table.ctypes.data + rows * table.strides[0], read)
    np.testing.assert_array_equal(read, before)
    np.testing.assert_allclose(table, np.maximum(expected, 0))
