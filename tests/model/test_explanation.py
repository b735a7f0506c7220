"""`explain_one`: the parts of one prediction have the model's names and coefficients, and add up to it."""

import numpy as np
import pandas as pd
import pytest

import streamgd


def total(parts):
    return sum(value * weight for _, value, weight in parts)


@pytest.mark.parametrize("rule", [None, "newton", "adaptive", "plain"])
def test_the_parts_are_the_coefficients_of_the_row(rule):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(9, 3, 200), "town": rng.choice(["York", "York", "york", "Rye"], 200)})
    frame["age"] = np.where(rng.random(200) < 0.2, np.nan, rng.normal(40, 5, 200))
    frame["cart"] = [{"total": rng.normal(50, 9), f"item{n % 9}": 300.0} for n in range(200)]
    model = streamgd.train(frame.assign(y=frame["x"] + rng.normal(size=200)), "y", interact="town:x")
    if rule:
        model.configure(rule=rule, **({"learning_rate": 0.01} if rule == "plain" else {}))
        for x in frame[:50].to_dict("records"):
            model.learn_one(x, x["x"])
    x = {"x": 7, "town": "YORK", "age": None, "cart": {"total": 40, "item3": 200, "unheard of": 1}}
    parts = {name: (value, weight) for name, value, weight in model.explain_one(x)}
    known = model.coefficients | {"intercept": model.intercept}
    assert {name: weight for name, (_, weight) in parts.items()} == pytest.approx({n: known[n] for n in parts})
    assert [parts[name][0] for name in ("x", "town=York", "age is missing", "cart[item3]")] == pytest.approx(
        [7, 1, 1, 200]
    )
    for row in (x, x | {"town": "Bath", "x": None, "cart": None}):
        assert total(model.explain_one(row)) == pytest.approx(model.predict_one(row))


def test_text_is_added_up_by_word_for_the_likeliest_class():
    model, texts = streamgd.Model(text="text"), {"pet": "the kittens purr", "car": "the engine roars", "sky": "rain"}
    for label, text in [*texts.items()] * 30:
        model.learn_one({"text": text}, label)
    x = {"text": "The ENGINES, the zzz"}
    parts = model.explain_one(x)
    assert [name for name, _, _ in parts] == ["car: intercept", "car: text[the]", "car: text[engines]"]
    assert total(parts) == pytest.approx(model.margins([x]).max())


def test_a_curve_is_one_part():
    x = np.linspace(0, 6, 500)
    model = streamgd.train({"x": x, "y": np.sin(x)}, "y", curves="all")
    parts = model.explain_one({"x": 1.5})
    assert (len(parts), total(parts)) == (3, pytest.approx(np.sin(1.5), abs=0.01))
