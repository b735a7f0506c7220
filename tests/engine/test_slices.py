"""With many classes a batch is measured in slices, which changes nothing but the rounding."""

import numpy as np
import pandas as pd
import pytest

import streamgd


def test_slices_give_the_same_fit_and_predictions(cli, limits):
    rng = np.random.default_rng(0)
    label = rng.integers(0, 6, 500)
    frame = pd.DataFrame({"x": label + rng.normal(size=500), "town": rng.choice(list("abc"), 500)})
    frame.assign(y=[f"c{n}" for n in label]).to_csv("data.csv", index=False)
    frame.assign(x=frame.x.mask(frame.index == 321, 1e200), row=frame.index).to_parquet("new.parquet")

    def outcomes():
        model = streamgd.train("data.csv", "y", holdout=0.2, model="m.sgd", start_over=True)
        assert cli("predict m.sgd new.parquet --keep row --on-bad-rows skip --output out.csv")[0] == 0
        assert "new.parquet, row 322" in cli("predict m.sgd new.parquet --output out.parquet")[2]
        return model.summary()["holdout_loss"], model.evaluate("data.csv")["log_loss"], pd.read_csv("out.csv")

    *losses, predictions = outcomes()
    limits(measured_cells=600, predicted_cells=600, written_cells=600, scoring_cells=900)
    *sliced_losses, sliced_predictions = outcomes()
    assert sliced_losses == pytest.approx(losses, rel=1e-9)
    pd.testing.assert_frame_equal(sliced_predictions, predictions, rtol=1e-7)
