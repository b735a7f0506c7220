"""Which features are shrunk by default, and how strongly the data suggests (empirical Bayes).

Features that share a strength are a pool. There is one for each group of the layout, one for each bag, and a last
one for rare dense indicators and missing flags. A pool that is not shrunk is empty.
"""

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import MANY_LEVELS, Bag, Layout
from streamgd.objective.links import LOG
from streamgd.objective.objective import Objective
from streamgd.solvers.statistics import RARE, Statistics

_USUAL_IDF = 8.0
_ROWS_FOR_EACH = 50  # with fewer for each coefficient, fitting their noise costs over 2% of the loss
_IMAGINED_LEVELS = 2.0  # at the prior's spread; they decide where the data cannot


def pools(
    objective: Objective, statistics: Statistics, layout: Layout, groups: list[Array], bags: list[Array]
) -> list[Array]:
    """The features of each pool. `groups` and `bags` have those that have rows."""
    bags = bags if _shrinks_bags(objective, statistics, layout, bags) else [bag[:0] for bag in bags]
    most_free = 0 if any(map(len, bags)) else MANY_LEVELS  # beside those, a fit is not the classical one anyway
    *of_levels, loose = _indicator_pools(objective, statistics, layout, groups, most_free)
    return [*of_levels, *bags, loose]


def _indicator_pools(
    objective: Objective, statistics: Statistics, layout: Layout, groups: list[Array], most_free: int
) -> list[Array]:
    none = np.zeros(0, np.int64)
    chosen = [group if len(group) > MANY_LEVELS and objective.l2 is None else none for group in groups]
    if objective.l2 is not None or objective.l1 or not statistics.rows:
        return [*chosen, none]
    shares = np.append(statistics.unusual, statistics.counts) / statistics.weight
    rare = (shares > 0) & (shares < RARE)
    loose = np.append(np.arange(1, layout.width), layout.width + layout.flags[layout.flags >= 0])
    loose = loose[rare[loose]]
    counts = [0 if len(pool) else int(rare[group].sum()) for group, pool in zip(groups, chosen, strict=True)]
    rows, total = _telling_rows(objective, statistics), len(loose) + sum(counts)
    if total <= most_free or _has_rows_for(total, objective, statistics):
        return [*chosen, none]
    # A column is shrunk whole, since its common levels could undo what is done to its rare ones.
    chosen = [g if 4 * count >= len(g) else pool for g, pool, count in zip(groups, chosen, counts, strict=True)]
    # An indicator that is far more common than the others is not one of their kind.
    usual = max(4 * shares[loose].sum() / max(1, len(loose)), _ROWS_FOR_EACH / rows)
    return [*chosen, loose[shares[loose] < usual]]


def _has_rows_for(features: int, objective: Objective, statistics: Statistics) -> bool:
    return features * max(1, objective.loss.labels - 1) * _ROWS_FOR_EACH < _telling_rows(objective, statistics)


def _shrinks_bags(objective: Objective, statistics: Statistics, layout: Layout, bags: list[Array]) -> bool:
    """A few features that have rows enough, such as a handful of tags, are fitted like levels."""
    if objective.l2 is not None or not bags:
        return False
    counts = statistics.counts[np.concatenate(bags) - layout.width]
    if len(counts) > MANY_LEVELS or any(bag.favours_rare for bag in layout.bags):
        return True
    scarce = (counts < RARE * statistics.weight).any() and not _has_rows_for(len(counts), objective, statistics)
    return not objective.l1 and (scarce or any(_has_fixed_length(bag, statistics) for bag in layout.bags))


def _has_fixed_length(bag: Bag, statistics: Statistics) -> bool:
    """Whether every row seems to have equally many entries, such as one for its user.

    They then add up to the intercept. Unshrunk, an arbitrary one would get 0, and every new name would count as it.
    """
    length = statistics.counts[bag.indices].sum() / (statistics.weight or 1)
    return bool(round(length) and abs(length - round(length)) < 1e-9)


def commonness(statistics: Statistics, indices: Array) -> Array:
    """About 1 for a rare feature and 8 for one that every row has: a constant over the inverse document frequency.

    To multiply its penalty by the square of this is to weight it by IDF, with the counts of all the data.
    """
    shares = np.minimum(1, statistics.counts[indices] / statistics.weight + 1 / statistics.rows)
    return np.asarray(_USUAL_IDF / (1 - np.log(shares)))


def _telling_rows(objective: Objective, statistics: Statistics) -> float:
    """The rows, or where events are scarce, four for each event."""
    loss, events = objective.loss, 1.0
    if loss.classifies:
        events = np.quantile(statistics.classes, 0.5, method="lower") / statistics.weight
    elif loss.link is LOG and not loss.dispersed:
        events = statistics.means[0]
    return float(max(1.0, min(statistics.rows, 4 * events * statistics.evidence)))


def strengths(pool: Array, curvature: Array, pull: Array, start: Array, noise: float, prior: float) -> Array:
    """Each strength is the noise's variance over that of the pool's effects, whose variance is `prior` if in doubt.

    A feature's unshrunk effect is `pull / curvature`. Holding all others still, MacKay's fixed point finds the
    variance that makes the data most probable. A feature counts by the share of it that the data decides.
    """
    strength = np.where(start > 0, start, noise / prior)
    least = 1e-9 * curvature.mean()
    for _ in range(25):
        total = curvature + np.maximum(strength, least)[pool, None]
        decided = np.bincount(pool, (curvature / total).sum(axis=1), len(start)) + _IMAGINED_LEVELS
        spread = np.bincount(pool, ((pull / total) ** 2).sum(axis=1), len(start)) + _IMAGINED_LEVELS * prior
        strength = noise * decided / spread
    return np.where(np.bincount(pool, minlength=len(start)) > 0, np.maximum(strength, least), 0.0)
