"""In Python, a message names keywords, and takes no word of its sentence for a value."""

import pytest
from samples import houses

import streamgd


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"l2": "auto", "solver": "sgd"}, "l2='auto' compares .* holdout tells how"),
        ({"t0": 1, "schedule": "constant"}, "t0 and t1 go with schedule='anneal'"),
        ({"weight": "size", "offset": "size"}, r"two roles: look at 'size'\.$"),
    ],
)
def test_a_refusal_reads_as_a_sentence(options, words):
    with pytest.raises(streamgd.UsageError, match=words):
        streamgd.train(houses(20), "price", **options)
