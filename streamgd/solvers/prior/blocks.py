"""The blocks of the prior: the groups of coefficients that share their variances. `Prior.of` builds them.

A block's coefficients are normal about 0 in standard coordinates, with the covariance dispersion * sum(v_k C_k). The
components C_k are fixed here, and the variances v_k come from the data. A curve has several dense components. Any other
block has one diagonal component, and is called a diagonal block.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from streamgd.batches.batch import MANY_LEVELS, Bag, Layout
from streamgd.core.arrays import Array
from streamgd.objective.objective import Objective
from streamgd.solvers.basis import CoordinateFrame
from streamgd.solvers.statistics import RARE, SUM_OF_SQUARES, Statistics
from streamgd.solvers.weights import INVERSE

SEPARATING = "separating"
"""The name of the block of numbers that have no finite estimate."""
RIDGE = "l2"
"""The name of the block that `--l2` penalises."""
_USUAL_IDF = 8.0  # of a word in one row of a thousand. Such a word has the block's own variance.
_MOST_TIMES_AS_COMMON = 4.0  # as the mean rare indicator. One that is more common still is unlike them, and a number.
_FLAG_VARIANCE = 0.25  # the most that a column of 0 and 1 can have


class BlockKind(Enum):
    """What the features of a block are."""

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
    """A group of coefficients that are shrunk together, or stay classical together."""

    name: str
    """The key under which its variances are stored."""
    kind: BlockKind
    features: Array
    """The places of its coefficients: the dense ones first, then width + index."""
    parameters: int
    """How many of them a classical fit estimates for each output."""
    scales: Array | float = 1.0
    """A diagonal block's inverse component, as a column: each feature has the prior precision scale / variance."""
    components: Array | None = None
    """A curve's covariance components. A diagonal block has None."""

    @property
    def is_large(self) -> bool:
        """Whether it has more levels, indicators or entries than a user would read one by one."""
        return self.kind is not BlockKind.NUMBERS and len(self.features) > MANY_LEVELS

    @property
    def is_categorical(self) -> bool:
        """Whether its features are levels, or rare indicators, which act like them."""
        return self.kind in (BlockKind.LEVELS, BlockKind.INDICATORS)

    @property
    def is_bag(self) -> bool:
        """Whether it is text or a sparse column, so that a row can have many of its features."""
        return self.kind in (BlockKind.WORDS, BlockKind.ENTRIES)


def factor_name(factor: int) -> str:
    """Return the name of the block that holds this factor's levels."""
    return f"factor {factor}"


def curve_name(grid: int) -> str:
    """Return the name of the block that holds this grid's points."""
    return f"curve {grid}"


def curve_blocks(layout: Layout) -> list[PriorBlock]:
    """Return a block for each curve or surface."""
    blocks = []
    for number, (start, size, covariances) in enumerate(layout.grids):
        features = layout.width + start + np.arange(size)
        blocks.append(PriorBlock(curve_name(number), BlockKind.CURVE, features, size, components=covariances()))
    return blocks


def blocks_of(
    objective: Objective, statistics: Statistics, frame: CoordinateFrame, layout: Layout, separating: list[int]
) -> list[PriorBlock]:
    """Return the model's blocks, given statistics with a count for each feature index.

    The intercept, absorbed effects and features without rows are in none. With `--l2`, all but curves is one block.
    """
    curves = curve_blocks(layout)
    if objective.ridge:
        unpenalised = np.concatenate([[0], *(curve.features for curve in curves)])
        features = np.delete(np.arange(layout.width + layout.size), unpenalised)
        return [PriorBlock(RIDGE, BlockKind.RIDGE, features, len(features)), *curves]
    blocks = _dense_blocks(objective, statistics, frame, layout, separating)
    for factor, group in enumerate(layout.groups):
        if factor not in layout.absorbed:
            levels = group[statistics.counts[group] > 0]
            name = factor_name(factor) if factor < len(layout.groups) - 1 else "hashed"
            blocks.append(PriorBlock(name, BlockKind.LEVELS, layout.width + levels, len(levels) - 1))
    blocks += [_bag_block(f"sparse {number}", bag, statistics, layout) for number, bag in enumerate(layout.bags)]
    return [block for block in blocks if len(block.features)] + curves


def _dense_blocks(
    objective: Objective, statistics: Statistics, frame: CoordinateFrame, layout: Layout, separating: list[int]
) -> list[PriorBlock]:
    """Return the dense features and their missing flags as three blocks: numbers, rare indicators and separating ones.

    Numbers count in standard deviations. Rare indicators count as 0 and 1, or rarity would pass for importance.
    """
    inverse_spreads = statistics.scaling(objective.intercept, standardized=True)[INVERSE]
    columns = 1 + np.flatnonzero(inverse_spreads[1:] > 0)
    counts = np.append(statistics.counts, 0)  # a column without a flag has the index -1
    flags = layout.flags[counts[layout.flags] > 0]
    features = np.append(columns, layout.width + flags)

    unusual = statistics.unusual[columns]
    shares = np.append(unusual, counts[flags]) / (statistics.weight or 1)
    rare = (shares > 0) & (shares < RARE)
    rare &= shares < _MOST_TIMES_AS_COMMON * shares[rare].sum() / max(1, rare.sum())

    to_standard = frame.inverse[columns, 0] ** 2
    square_where_present = statistics.moments[SUM_OF_SQUARES, columns] / np.where(unusual > 0, unusual, 1)
    as_indicators = np.append(to_standard * square_where_present, np.ones(len(flags)))
    as_numbers = np.append(to_standard / inverse_spreads[columns] ** 2, np.full(len(flags), _FLAG_VARIANCE))
    scales = np.where(rare, as_indicators, as_numbers)

    def block(name: str, kind: BlockKind, members: Array) -> PriorBlock:
        return PriorBlock(name, kind, features[members], int(members.sum()), scales[members, None])

    separates = np.isin(features, separating)
    return [
        block("numbers", BlockKind.NUMBERS, ~rare & ~separates),
        block("indicators", BlockKind.INDICATORS, rare & ~separates),
        block(SEPARATING, BlockKind.NUMBERS, separates),
    ]


def _bag_block(name: str, bag: Bag, statistics: Statistics, layout: Layout) -> PriorBlock:
    """Return the block of a sparse column or of text.

    A word's prior variance is proportional to IDF^2, where IDF = 1 - log(the share of rows that have it). That is the
    same as a ridge on text with IDF weights.
    """
    indices = bag.indices[statistics.counts[bag.indices] > 0]
    if not (bag.favours_rare and len(indices)):
        return PriorBlock(name, BlockKind.ENTRIES, layout.width + indices, len(indices))
    shares = np.minimum(1, statistics.counts[indices, None] / statistics.weight + 1 / statistics.rows)
    scales = (_USUAL_IDF / (1 - np.log(shares))) ** 2
    return PriorBlock(name, BlockKind.WORDS, layout.width + indices, len(indices), scales)
