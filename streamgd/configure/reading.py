"""The options that the readers in `data/` take, for training and for scoring."""

from dataclasses import replace

from streamgd.data import ReadOptions
from streamgd.features.encoder import Encoder
from streamgd.options.settings import ReadingSettings, Settings, options_of


def read_options(settings: Settings, encoder: Encoder | None = None) -> ReadOptions:
    """Return how to read data under these settings, for the model that has this encoder, if there is one."""
    given = {name: getattr(settings, name) for name in options_of(ReadingSettings)}
    if settings.on_cluster:
        given["threads"] = 1  # each task has one
    if encoder:
        given |= {"columns": (*encoder.columns, encoder.target.column), "has_level": encoder.has_level}
    return ReadOptions(**given, ignore=settings.ignore, crossed=bool(settings.interact))


def value_options(settings: Settings) -> ReadOptions:
    """Return the options that say what values mean, and so hold for all data that a model meets."""
    return ReadOptions(missing=settings.missing, latest_year=settings.latest_year)


def scoring_options(trained: Settings, encoder: Encoder, given: Settings) -> ReadOptions:
    """Return how to read data to score: by the options `given` now, and with the meanings it was `trained` with."""
    return replace(
        read_options(given, encoder),
        missing=tuple(dict.fromkeys(trained.missing + given.missing)),
        latest_year=given.latest_year or trained.latest_year,
        ignore=trained.ignore,
        crossed=bool(trained.interact),
    )
