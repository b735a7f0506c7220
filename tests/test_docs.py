"""The examples in the manual, run as a reader would: a page at a time, from top to bottom."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES, houses

import streamgd
from streamgd.features.vocabulary import vocabulary

ROOT = Path(__file__).parents[1]


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def run_page(cli, page):
    """Runs a page's examples. Returns the names that they define, and what their commands print."""
    names, printed = {}, ""
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^streamgd (.*)", code, re.MULTILINE):
            status, output, _ = cli(line)
            assert status == 0, line
            printed += output
    return names, printed


def test_the_examples_of_the_readme_run(cli):
    houses().to_csv("houses.csv", index=False)
    houses(seed=1).to_csv("more-houses.csv", index=False)
    run_page(cli, "README.md")
    assert streamgd.load("houses.sgd").evaluate("more-houses.csv")["r2"] > 0.5


def test_the_recipes_run(cli):
    rng = np.random.default_rng(0)
    Path("sales").mkdir()
    for day in (1, 2):
        houses(seed=day)[[*FEATURES, "price"]].to_parquet(f"sales/2027-01-0{day}.parquet")
    teams = rng.choice(["billing", "parcels"], 200)
    pd.DataFrame({"team": teams, "message": [f"about {team} on day {n}" for n, team in enumerate(teams)]}).to_csv(
        "tickets.csv", index=False
    )
    rows = pd.DataFrame({"age": rng.uniform(18, 80, 20_000), "region": rng.choice(["North", "South"], 20_000)})
    years, rate = rng.uniform(0.1, 1, len(rows)), np.where(rows["region"] == "South", 0.4, 0.2)
    rows.assign(policy=rows.index // 4, years=years, claims=rng.poisson(rate * years)).to_parquet("policies.parquet")
    rows.assign(amount=rng.gamma(2, 500, len(rows))).to_parquet("claims.parquet")
    names, _ = run_page(cli, "docs/recipes.md")
    assert streamgd.load("prices.sgd").summary()["rows"] == 1200
    assert (pd.read_csv("routed.csv")["prediction"] == teams).all()
    assert names["premium"] == pytest.approx(0.4 * 1000, rel=0.1)


@pytest.mark.parametrize("name", ["api.model", "api.readers", "api.train", "river", "sklearn"])
def test_docstring_examples_run(name):
    failed, attempted = doctest.testmod(importlib.import_module(f"streamgd.{name}"))
    assert attempted > failed == 0


def test_keywords_are_spelt_out_and_documented():
    from streamgd import river, sklearn

    estimators = [river.SGDRegressor, river.SGDClassifier, sklearn.StreamRegressor, sklearn.StreamClassifier]
    for function in [
        streamgd.train,
        streamgd.read_batches,
        streamgd.Model.__init__,
        streamgd.Model.evaluate,
        *estimators,
    ]:
        for name, parameter in inspect.signature(function).parameters.items():
            assert name == "self" or (parameter.annotation is not parameter.empty and f"\n{name}\n" in function.__doc__)


def test_the_documented_hash_finds_the_weights_of_unnamed_levels(cli, limits):
    names, _ = run_page(cli, "docs/internals/model-format.md")
    limits(vocabulary=vocabulary.Budget(names=2, always_named=1, buckets=64))
    users = ["é" * (n % 20) + str(n % 100) for n in range(600)]
    frame = houses().assign(user=users)
    model = streamgd.train(frame, "price", features=["user"], interact=["user:size"])
    found = {(feature["kind"], feature.get("column")): feature for feature in model.features()}
    [table], size = found["hashed", None]["weights"], 1200
    for user in users[10:30]:
        level, slope = (table[names["bucket"](column, user, len(table))] for column in ("user", "user:size"))
        slope = slope / found["unseen level", "user:size"]["scale"] + model.coefficients["size"]
        assert model.intercept + level + slope * size == pytest.approx(model.predict_one({"user": user, "size": size}))


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
