"""Names the indexed features of one event as a reader knows them, for `model/explanation.py`.

A level or an entry is one feature index. A word or a curve is a weighted sum of several.
"""

from typing import NamedTuple

import numpy as np

from streamgd.features.events.encoding import EventEncoder
from streamgd.features.inputs import Event
from streamgd.features.terms.term import Factor, Feature
from streamgd.features.terms.words import Words


class NamedFeature(NamedTuple):
    """Something that adds value * sum(share * weight) to the margin, over the weights of its feature indices."""

    about: Feature
    value: float
    """In the data's own units."""
    indices: list[int]
    """Each is -1 if the model lacks it."""
    shares: list[float]


def named_features(events: EventEncoder, event: Event) -> list[NamedFeature]:
    """Return an event's level of each factor, then its sparse entries and words, then its curves."""
    encoder = events.schema.encoder
    features = [_level(events, term, event) for term in encoder.factors]
    for term in encoder.sparse:
        if isinstance(term, Words):
            features += _words(events, term, event)
            continue
        entries = term.entries_of_event(event)
        assert isinstance(entries, list)
        indices = events.indices_of(term.name, [name for name, _ in entries], insert=False)
        for (name, scaled), index in zip(entries, indices, strict=True):
            scale = term.scale_of(name)
            features.append(NamedFeature(term.feature(name), scaled * scale, [index], [1 / scale]))
    if encoder.smooths:
        features += _curves(events, event)
    return features


def _level(events: EventEncoder, term: Factor, event: Event) -> NamedFeature:
    """Return the event's level of a factor, as the model spells it."""
    formula, vocabulary = term.formula(), events.schema.encoder.vocabulary
    level = formula.level(event)
    [index] = events.indices_of(term.name, [level], insert=False)
    if term.caseless and index >= 0 and index not in vocabulary.hashed:
        level = vocabulary.name_at(index)
    value = formula.value(event) * formula.scale if term.multiplied else 1.0
    return NamedFeature(term.feature(level), value, [index], [1 / formula.scale])


def _words(events: EventEncoder, term: Words, event: Event) -> list[NamedFeature]:
    """Return each word of a text, with its pieces and half of each pair that it is in.

    A piece that several words have counts once, for the first of them.
    """
    _, names, values = term.entries_of_event(event)
    text = names.text.tobytes()
    spaces = np.flatnonzero(names.text == ord(" "))
    words = [f" {word} " for word in text.decode().split(" ")[1:-1]]
    firsts = np.searchsorted(spaces, names.extents[:, 0], "right") - 1
    lasts = np.searchsorted(spaces, names.extents[:, 1] - 1) - 1
    features = {word: NamedFeature(term.feature(word), 1.0, [], []) for word in dict.fromkeys(words)}
    indices = events.look_up(term.name, names, insert=False)
    for index, value, first, last in zip(indices, values.tolist(), firsts.tolist(), lasts.tolist(), strict=True):
        for word in words[first : last + 1]:
            features[word].indices.append(index)
            features[word].shares.append(value / (last + 1 - first))
    return list(features.values())


def _curves(events: EventEncoder, event: Event) -> list[NamedFeature]:
    """Return each curve or surface, as the points of its grid that lie around the event."""
    _, indices, shares = events.smooth_entries(event)
    features = []
    for term, start in zip(events.schema.encoder.smooths, events.schema.encoder.starts, strict=True):
        own = (start <= indices) & (indices < start + term.size)
        features.append(NamedFeature({"name": term.name}, 1.0, indices[own].tolist(), shares[own].tolist()))
    return features
