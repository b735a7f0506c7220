"""95% intervals hold the truth about 95% of the time. Each fit has many independent slopes, so few fits are needed."""

import numpy as np
import pytest

import streamgd

ROWS, GROUPS, FITS = 6000, 300, 12
SLOPES = np.linspace(-0.1, 0.1, 30)
NAMES = [f"x{j}" for j in range(len(SLOPES))]


def simulated(seed):
    """Half of the columns vary mostly between groups."""
    rng = np.random.default_rng(seed)
    group = rng.integers(0, GROUPS, ROWS)
    X = rng.normal(size=(ROWS, len(SLOPES)))
    X[:, ::2] = 0.3 * X[:, ::2] + rng.normal(size=(GROUPS, len(SLOPES) // 2))[group]
    margin, noise, effect = X @ SLOPES, rng.normal(size=ROWS), rng.normal(size=GROUPS)[group]
    spread = (X**2).mean(axis=1) ** 3
    return dict(zip(NAMES, X.T, strict=True)) | {
        "group": group,
        "w": rng.lognormal(6, 0.8, ROWS),
        "even": margin + noise,
        "uneven": margin + noise * spread,
        "heavy": margin + rng.standard_t(2, ROWS),
        "skewed": margin + rng.exponential(size=ROWS),
        "grouped": margin + noise + 0.3 * effect,
        "answer": rng.logistic(margin) > 0,
        "count": rng.poisson(np.exp(margin) * rng.gamma(0.4, 5, ROWS)),
        "grouped count": rng.poisson(np.exp(margin + 0.5 * effect)),
        "cost": rng.gamma(2, np.exp(margin)),
    }


SHRUNK = {"features": [*NAMES, "group"], "categorical": "group"}
CASES = {
    "classical": ("even", {}),
    "gamma": ("cost", {"loss": "gamma"}),
    "robust": ("uneven", {"errors": "robust"}),
    "survey weights": ("answer", {"weight": "w"}),
    "overdispersed": ("count", {"loss": "poisson"}),
    "clustered": ("grouped", {"cluster_by": "group"}),
    "absorbed": ("grouped", {"absorb": "group", "cluster_by": "group"}),
    "absorbed counts": ("grouped count", {"absorb": "group", "loss": "poisson"}),
    "shrunk": ("grouped", SHRUNK),
    "shrunk and clustered": ("grouped", SHRUNK | {"cluster_by": "group"}),
    "huber": ("heavy", {"loss": "huber"}),
    "quantile": ("skewed", {"quantile": 0.7, "epochs": 40}),
}


@pytest.fixture(scope="module")
def tables():
    return [simulated(seed) for seed in range(FITS)]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_intervals_cover_the_truth(case, tables):
    target, options = CASES[case]
    covered = []
    for table in tables:
        intervals = streamgd.train(table, target, **{"features": NAMES} | options).describe()["intervals"]
        lower, upper = np.array([intervals[name] for name in NAMES]).T
        covered += [(lower < SLOPES) & (upper > SLOPES)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)  # 2.6 standard errors
