"""Blocks: the groups of coefficients that share a prior.

A block's coefficients are normal about 0 in standard coordinates, with the covariance sum(v_k C_k) times the
dispersion. The components C_k are fixed, and the variances v_k come from the data. Numbers and levels have one diagonal
component, and a curve has several that are dense.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from streamgd.batches.batch import MANY_LEVELS, Bag, Layout
from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array
from streamgd.objective.objective import Objective
from streamgd.solvers.basis import CoordinateFrame
from streamgd.solvers.statistics import RARE, SUM_OF_SQUARES, Statistics
from streamgd.solvers.weights import INVERSE

SEPARATING = "separating"
"""The name of the block of numbers that have no finite estimate."""
_USUAL_IDF = 8.0
_UNLIKE = 4.0  # times as common as the usual rare indicator


class BlockKind(Enum):
    NUMBERS = auto()
    INDICATORS = auto()
    """Rare missing flags, and numbers that nearly always have one value, such as those of a one-hot encoding."""
    LEVELS = auto()
    ENTRIES = auto()
    """The features of a sparse column."""
    WORDS = auto()
    CURVE = auto()
    RIDGE = auto()
    """All that `--l2` penalises."""


@dataclass(frozen=True)
class PriorBlock:
    name: str
    """The key under which its variances are stored."""
    kind: BlockKind
    features: Array
    """The places of its coefficients: the dense ones first, then width + index."""
    parameters: int
    """How many of them a classical fit estimates for each output."""
    scales: Array | float = 1.0
    """Of a diagonal block, a column with the inverse of the component."""
    components: Array | None = None
    """Of a curve, its covariance components."""

    @property
    def is_large(self) -> bool:
        return self.kind is not BlockKind.NUMBERS and len(self.features) > MANY_LEVELS


def factor_name(factor: int) -> str:
    return f"factor {factor}"


def curve_name(grid: int) -> str:
    return f"curve {grid}"


def curve_blocks(layout: Layout) -> list[PriorBlock]:
    return [
        PriorBlock(
            curve_name(n), BlockKind.CURVE, layout.width + start + np.arange(size), size, components=components()
        )
        for n, (start, size, components) in enumerate(layout.grids)
    ]


def blocks_of(
    objective: Objective, statistics: Statistics, frame: CoordinateFrame, layout: Layout, separating: list[int]
) -> list[PriorBlock]:
    """Return the blocks that have rows. The intercept and absorbed effects are in none: their variance is infinite."""
    curves, counts = curve_blocks(layout), grow_rows(statistics.counts, layout.size)
    if objective.ridge:
        free = np.concatenate([[0], *(curve.features for curve in curves)])
        features = np.delete(np.arange(layout.width + layout.size), free)
        return [PriorBlock("l2", BlockKind.RIDGE, features, len(features)), *curves]
    blocks = _dense_blocks(objective, statistics, frame, layout, separating)
    for n, group in enumerate(layout.groups):
        if n not in layout.absorbed:
            levels = group[counts[group] > 0]
            name = factor_name(n) if n < len(layout.groups) - 1 else "hashed"
            blocks.append(PriorBlock(name, BlockKind.LEVELS, layout.width + levels, len(levels) - 1))
    blocks += [_bag_block(f"sparse {n}", bag, statistics, layout) for n, bag in enumerate(layout.bags)]
    return [block for block in blocks if len(block.features)] + curves


def _dense_blocks(
    objective: Objective, statistics: Statistics, frame: CoordinateFrame, layout: Layout, separating: list[int]
) -> list[PriorBlock]:
    """Numbers count in standard deviations. Rare indicators count as 0 and 1, or rarity would pass for importance."""
    inverse = statistics.scaling(objective.intercept, standardized=True)[INVERSE]
    columns = 1 + np.flatnonzero(inverse[1:] > 0)
    counts = np.append(grow_rows(statistics.counts, layout.size), 0)
    flags = layout.flags[counts[layout.flags] > 0]
    features, unit = np.append(columns, layout.width + flags), frame.inverse[columns, 0] ** 2

    unusual = statistics.unusual[columns]
    shares = np.append(unusual, counts[flags]) / (statistics.weight or 1)
    rare = (shares > 0) & (shares < RARE)
    rare &= shares < _UNLIKE * shares[rare].sum() / max(1, rare.sum())
    where_present = statistics.moments[SUM_OF_SQUARES, columns] / np.where(unusual > 0, unusual, 1)
    scales = np.where(
        rare,
        np.append(unit * where_present, np.ones(len(flags))),
        np.append(unit / inverse[columns] ** 2, np.full(len(flags), 0.25)),  # no flag varies more
    )
    apart = np.isin(features, separating)
    parts = [("numbers", BlockKind.NUMBERS, ~rare & ~apart), ("indicators", BlockKind.INDICATORS, rare & ~apart)]
    return [
        PriorBlock(name, kind, features[own], int(own.sum()), scales[own, None])
        for name, kind, own in [*parts, (SEPARATING, BlockKind.NUMBERS, apart)]
    ]


def _bag_block(name: str, bag: Bag, statistics: Statistics, layout: Layout) -> PriorBlock:
    """A word's prior variance is the square of its inverse document frequency, as if the text had IDF weights."""
    counts = grow_rows(statistics.counts, layout.size)
    indices = bag.indices[counts[bag.indices] > 0]
    if not (bag.favours_rare and len(indices)):
        return PriorBlock(name, BlockKind.ENTRIES, layout.width + indices, len(indices))
    shares = np.minimum(1, counts[indices, None] / statistics.weight + 1 / statistics.rows)
    return PriorBlock(
        name, BlockKind.WORDS, layout.width + indices, len(indices), (_USUAL_IDF / (1 - np.log(shares))) ** 2
    )
