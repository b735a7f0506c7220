"""Decides whether a text column holds free text, which is learned by its words, or the levels of a category.

Training judges a sample, and events judge a column's first values.
"""

from collections.abc import Sequence

from streamgd.batches.batch import MANY_LEVELS
from streamgd.core.schema import Column, Sample
from streamgd.features.sample.columns import count_levels, why_useless
from streamgd.features.text import tokens

_LEAST_WORDS = 3
"""Values with fewer words on average are names, such as New York."""
_LEAST_WORDS_ALONE = 1.5
"""Fewer will do where the model would otherwise have nothing to learn from."""
_EXAMPLES = 200
"""So many values are enough for a mean length, and quick to split in Python."""


def examples(column: Column, sample: Sample) -> list[str]:
    """Return some evenly spaced values of a sampled text column, without the missing ones."""
    step = 1 + sum(map(len, sample.runs)) // _EXAMPLES
    arrays = [run.column(column.name) for run in sample.runs]
    return [text for array in arrays for n in range(0, len(array), step) if (text := array[n].as_py())]


def has_sentences(texts: Sequence[str], least: float = _LEAST_WORDS) -> bool:
    """Return whether texts have at `least` so many words on average. Without spaces, two characters count as one."""
    words = sum(len(text.split()) for text in texts)
    words += sum(len(tokens.unspaced().findall(text)) // 2 for text in texts if not text.isascii())
    return words >= least * max(1, len(texts))


def is_free_text(column: Column, sample: Sample) -> bool:
    """Return whether a column holds sentences that seldom repeat, unlike the levels of a category."""
    if column.kind != "text" or not has_sentences(examples(column, sample)):
        return False
    present, different = _counts(column, sample)
    return different > present / 2 or different > max(MANY_LEVELS, present / 20)


def is_better_as_words(column: Column, sample: Sample) -> bool:
    """Return whether a model with no other column should take this one as words.

    It should if the values are phrases that would be useless as levels, or are many long texts.
    """
    if column.kind != "text" or not has_sentences(texts := examples(column, sample), _LEAST_WORDS_ALONE):
        return False
    many = _counts(column, sample)[1] > MANY_LEVELS
    return bool(why_useless(column, sample) or (many and has_sentences(texts, 2 * _LEAST_WORDS)))


def _counts(column: Column, sample: Sample) -> tuple[int, int]:
    """Return how many sampled values a column has, and how many distinct ones."""
    arrays = [run.column(column.name) for run in sample.runs]
    return sum(len(array) - array.null_count for array in arrays), count_levels(arrays)
