"""The term for free text: a weight for each word, each pair of words and, in short texts, each piece of a word.

`text/sentences.py` decides which columns are free text, and `text/tokens.py` makes the names.
"""

import unicodedata
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, from_strings, to_numpy
from streamgd.core.schema import Column, Sample
from streamgd.features.inputs import Event, Table
from streamgd.features.terms.term import Entries, Feature, SparseTerm, TermContext
from streamgd.features.text import tokens
from streamgd.features.text.sentences import examples
from streamgd.features.vocabulary.lookup import Slices
from streamgd.features.vocabulary.vocabulary import seed_of
from streamgd.values.arrow import compute

_SHORT = 400
"""Texts of more characters on average have words enough: pieces would triple their cost, and predict no better."""
_COUNTED_BYTES = 2 << 20
"""About so much of a sample's text is counted to find the usual names, which keeps that quick."""


@dataclass
class Words(SparseTerm):
    """A bag of words.

    Each of a text's n distinct names has the value 1 / sqrt(n), so long and short texts count alike.
    """

    kind = "words"
    most_features = 1 << 18
    favours_rare = True

    pieces: bool = True
    """Whether pieces of words are features too."""
    plain: bool = True
    """Whether the i of Turkish counts as one letter with or without its dot, and a symbol as one in any style."""

    @classmethod
    def learn(cls, name: str, columns: list[Column], context: TermContext) -> Self | None:
        if len(columns) > 1 or name not in context.free_text:
            return None
        texts = examples(columns[0], context.sample)
        return cls(name, columns, pieces=sum(map(len, texts)) <= _SHORT * len(texts))

    def summary(self) -> dict[str, Any] | None:
        return {"name": self.name, "kind": "words", "pieces": self.pieces}

    def feature(self, level: str) -> Feature:
        """Return the description of a name. A piece shows an ellipsis where it was cut from its word."""
        shown = ("" if level[0] == " " else "…") + level.strip(" ") + ("" if level[-1] == " " else "…")
        name = f"{self.name}[{unicodedata.normalize('NFC', shown)}]"
        return {"name": name, "kind": "word", "column": self.name, "word": level}

    def usual_names(self, sample: Sample, most: int) -> Slices | None:
        """Return the names that most sampled texts have, if the budget is tight.

        Otherwise the first classes of sorted data would use it up, mostly for words that occur once.
        """
        if most >= self.most_features or not sample.runs:
            return None
        texts = pa.concat_arrays([run.column(self.columns[0].name).cast(pa.string()) for run in sample.runs])
        step = 1 + texts.nbytes // _COUNTED_BYTES
        names = self._entries(texts.take(from_numpy(np.arange(0, len(texts), step)))).names
        keys, places, counts = np.unique(names.keys, return_index=True, return_counts=True)
        usual = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts > 1))]
        return Slices(names.text, names.extents[places[usual]], keys[usual])

    def legible(self, levels: pa.Array) -> Array:
        """Return a mask of the names that are whole words or pairs, and not pieces."""
        pc = compute()
        return to_numpy(pc.and_(pc.starts_with(levels, " "), pc.ends_with(levels, " ")))

    def entries(self, table: Table) -> Entries:
        return self._entries(table.text(self.columns[0]))

    def entries_of_event(self, event: Event) -> Entries:
        return self._entries(from_strings([event.text(self.columns[0])]))

    def _entries(self, texts: pa.Array) -> Entries:
        """Return the entries of these texts."""
        starts, names = tokens.make_names(tokens.tokenize(texts, self.plain), seed_of(self.name), self.pieces)
        counts = np.diff(starts)
        return Entries(starts, names, np.repeat(1 / np.sqrt(np.maximum(counts, 1)), counts))
