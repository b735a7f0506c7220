"""`train`, which runs the same job as the command, and returns a `Model`."""

import zlib
from typing import Any

from streamgd.api.keywords import keywords_of
from streamgd.api.model import Model
from streamgd.core.messages import log
from streamgd.core.notes import is_warning, note_text
from streamgd.model.file import ModelFile
from streamgd.options.settings import Settings
from streamgd.training import storage
from streamgd.training.train import run


@keywords_of(Settings)
def train(data: Any, target: str, **options: Any) -> Model:
    """Train a linear model. With `model=PATH` the job checkpoints, resumes and saves, as the command does.

    Parameters
    ----------
    data
        Files, folders, globs or URLs; a table, an array or a dict of columns; or an iterable of tables.
    target
        The column to predict.
    {options}

    Examples
    --------
    >>> import streamgd
    >>> houses = {"size": [50, 80, 120, 200], "town": ["Rye", "York", "Rye", "York"], "price": [110, 190, 250, 430]}
    >>> model = streamgd.train(houses, target="price")
    >>> round(model.coefficients["size"], 6)
    2.0
    """
    earlier = None
    if isinstance(model := options.get("warm_start"), Model):
        stored = model.__getstate__()[0]  # a copy, so that the model itself stays as it is
        # The name tells a checkpoint of this job from one that began with another model.
        options["warm_start"] = name = f"<model {zlib.crc32(stored[:-4]):08x}>"
        earlier = storage.restore(ModelFile(stored, name))
    state = run(data, Settings.of(target, **options), earlier=earlier)
    for note in filter(is_warning, state.results.notes):
        log.warning("%s", note_text(note))
    return Model._from_state(state)
