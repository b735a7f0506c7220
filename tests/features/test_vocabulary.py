"""The vocabulary against a dict."""

import numpy as np
import pyarrow as pa
import pytest

from streamgd.features.vocabulary.vocabulary import Vocabulary, indices_of


@pytest.mark.parametrize("coded", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_levels_are_numbered_in_the_order_of_the_rows_that_are_used(coded, seed):
    rng, vocabulary, expected = np.random.default_rng(seed), Vocabulary(), {}
    words = pa.array(["é" * (n % 11) + str(n) for n in rng.permutation(20_000)])
    for rows in (0, 1, 300, 5000, 30_000, 300):
        indices = pa.array(rng.integers(len(words), size=rows + 3), pa.int32(), mask=rng.random(rows + 3) < 0.02)
        array = (pa.DictionaryArray.from_arrays(indices, words) if coded else words.take(indices))[3:]
        used = rng.random(rows) < 0.9
        levels = array.filter(used).to_pylist()
        found = vocabulary.find("c", array, used)
        assert indices_of([found], len(levels))[:, 0].tolist() == [expected.get(level, -1) for level in levels]
        vocabulary.insert(found)
        slots = [expected.setdefault(level, len(expected)) for level in levels]
        assert indices_of([found], len(levels))[:, 0].tolist() == slots
    assert vocabulary.levels(["c"])[0].to_pylist() == [level or "" for level in expected]
