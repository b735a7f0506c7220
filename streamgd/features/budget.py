"""How many names a model with sparse terms may keep, and which those are.

Each class has a weight for each feature, so the more classes, the fewer names. The vocabulary hashes the others.
Training calls these functions once it has chosen the terms.
"""

from streamgd.core.schema import Sample
from streamgd.features.encoder import Encoder
from streamgd.features.terms.keys import Keys

_SHARED_WEIGHTS = 6_000_000
"""The classes divide about so many weights among them, half for names and half for hashed buckets."""
_FEWEST_FEATURES = 1 << 13
"""However many classes there are, text needs so many names to be of use."""
_UNCOUNTED_CLASSES = 64
"""Room is left for so many classes while their number is not known."""


def set_budget(encoder: Encoder, classes: int = 0, sure: bool = False) -> None:
    """Size the vocabulary for the sparse terms. Unless `sure`, there may be more than so many classes."""
    vocabulary, target = encoder.vocabulary, encoder.target
    if all(isinstance(term, Keys) for term in encoder.sparse) or vocabulary.hashed:  # keys have a limit of their own
        return
    share = _SHARED_WEIGHTS
    if target.most_labels > 2:
        share //= 2 * max(classes, len(target.labels), 1 if sure else _UNCOUNTED_CLASSES)
    most = min(max(_FEWEST_FEATURES, share), max(term.most_features for term in encoder.sparse))
    vocabulary.budget = vocabulary.budget._replace(sparse_names=most, buckets=min(most, vocabulary.budget.buckets))


def insert_usual_names(encoder: Encoder, sample: Sample) -> None:
    """Spend the budget first on the names that are most common in the sample, with an equal share for each term."""
    vocabulary = encoder.vocabulary
    for term in encoder.sparse:
        names = term.usual_names(sample, vocabulary.budget.sparse_names // len(encoder.sparse))
        if names is not None:
            vocabulary.insert(vocabulary.find(term.name, names))
