"""Carrying a model on with other data."""

from pathlib import Path
from typing import Any

from streamgd import configure
from streamgd.core.codec import decode
from streamgd.core.errors import DataError, UsageError
from streamgd.core.messages import log
from streamgd.core.notes import Note, join_names, note
from streamgd.core.schema import name_key
from streamgd.data import Source
from streamgd.data.files.changes import Again
from streamgd.engine.place import Place
from streamgd.engine.sample import encode_sample, read_sample
from streamgd.engine.spool import spool_exists
from streamgd.features.terms.term import typical_values
from streamgd.model.fitted import Results
from streamgd.objective.losses import PARAMETERS
from streamgd.options.settings import Settings, flag
from streamgd.solvers.interface.online import OnlineSolver
from streamgd.solvers.interface.solver import EncodedSample
from streamgd.solvers.statistics import TOTAL
from streamgd.training.job import Job, Means
from streamgd.training.planning.new_model import begun, new_progress
from streamgd.training.planning.roles import assign_roles, new_terms, references_of
from streamgd.training.progress import JobProgress
from streamgd.training.state import State

_TERMS = ("curves", "interact")
_FIXED = (*_TERMS, "weight", "offset", "loss", "positive", *PARAMETERS, "intercept", "standardize")
_ADDED_TO = ("ignore", "categorical", "keep_case", "text", "missing")
_OF_ERRORS = ("errors", "cluster_by", "absorb", "reference")
_INHERITED = (*_FIXED, "features", "l1", "l2", "latest_year", "grow", "weight_kind", *_OF_ERRORS)


def unlearned(source: Source, settings: Settings, earlier: State | None) -> tuple[Source | None, list[Any], list[Note]]:
    """The files that a model has yet to learn, its records once it has, and notes on the others."""
    again: Again = "all" if settings.relearn else "changed" if settings.changed_files == "learn" else "none"
    found = source.compare(earlier.files if earlier else (), again)
    if found.changed and settings.changed_files == "error":
        raise DataError(
            f"{join_names(found.changed)} changed after the model had learned it, so rows could count twice. Give "
            "--changed-files skip to leave it out, --changed-files learn if all its rows are new, "
            "or train without --warm-start."
        )
    skipped = {"files learned": found.learned, "files changed": found.changed}
    notes = [note(code, count=len(names), names=join_names(names)) for code, names in skipped.items() if names]
    return found.unlearned, found.records, notes


def unchanged(state: State, given: Settings) -> State:
    """The model of a warm start that has no file to learn."""
    merged = inherited(given, state)
    for name in ("l1", "l2", "weight_kind", *_OF_ERRORS):
        if getattr(merged, name) != (own := getattr(state.settings, name)) and not (own and name in merged.tuned):
            raise UsageError(
                f"{given.warm_start} has learned all these files. For another {flag(name)}, train without --warm-start."
            )
    state.job = None
    return state


def warm_started(state: State, means: Means) -> Job:
    from streamgd.solvers import hand_over  # other jobs start sooner without it

    source, settings, progress = means.source, inherited(means.given, state), new_progress(means.source, means.given)
    if adopted := None if means.workers else _unlearned_spool(state):
        progress.place = Place(learned=adopted.learned, spool=adopted.spool, spool_path=adopted.spool_path)
        progress.place.adopted = progress.place.needs_spool = True
    counted, earlier = state.counted(), state.solver
    state.settings, state.job, state.first_events = settings.but(), None, None
    state.results = Results(counted.rows, counted.rows_seen, constant=counted.constant, ignored=counted.ignored)
    request = configure.request(settings, configure.loss(settings, state.encoder.target))
    state.solver = hand_over.carry_on(earlier, request, state.encoder.layout(), rereads=bool(adopted))
    if isinstance(online := state.solver, OnlineSolver):
        online.count_from(online.step, counted.rows_seen)
    elif not state.solver.statistics.rows:  # only the weights carry over
        state.results.rows = 0
        state.results.notes += [note("weights only")] * bool(counted.rows and not adopted)
    if not adopted:  # spooled rows have no room for further columns
        _let_columns_join(source, settings, state)
    if means.given.reference:
        state.encoder.references = references_of(source, settings)
    job = Job(state, progress, means)
    sample = read_sample(job.reader)
    return begun(
        job, EncodedSample(encode_sample(state.encoder, sample), sample.complete and not adopted, sample.spread), sample
    )


def _unlearned_spool(state: State) -> Place | None:
    """A stream's rows that were spooled, and that the model does not yet stand for, cannot be read again."""
    if not state.job:
        return None
    job = decode(JobProgress, state.job)
    place = job.place
    pending = place.shuffles or not state.solver.stands_for_rows_read
    if not (pending and (job.fingerprint is None or place.adopted) and place.spool and place.spool_path):
        return None
    if spool_exists(Path(place.spool_path)):
        return place
    log.warning("The %s rows that the checkpoint had spooled are gone, and only its weights carry on.", place.rows)
    return None


def _let_columns_join(source: Source, settings: Settings, state: State) -> None:
    """The data's further columns, and those that have been empty so far and now turn out not to hold numbers."""
    encoder, present = state.encoder, {name_key(name): name for name in source.names}
    lists = {
        key: [name for name in getattr(settings, key) if name_key(name) in present]
        for key in ("features", "ignore", "categorical", "keep_case", "text")
    }
    if settings.cluster_by and name_key(settings.cluster_by) in present.keys() - map(name_key, lists["features"]):
        lists["ignore"].append(settings.cluster_by)
    if settings.features and not lists["features"]:
        return
    empty = [
        name for name in encoder.empty_columns(state.solver.statistics.moments[TOTAL]) if name_key(name) in present
    ]
    texts = [name for name in empty if name in lists["categorical"] + lists["text"]]
    for column in source.sample(empty, texts).columns if empty else ():
        if column.kind != "number":
            encoder.retire(column.name)
    own = set(map(name_key, encoder.may_read()))
    joining = settings.but(**lists, **dict.fromkeys((*_OF_ERRORS, *_TERMS)))
    roles = assign_roles(source, joining, [n for key, n in present.items() if key in own])
    encoder.weight = encoder.weight or roles.weight  # a file may bring its own
    encoder.offset = encoder.offset or roles.offset
    if terms := new_terms(settings, roles):
        state.add_terms(terms, typical_values(terms, roles.sample))
        encoder.insert_spellings(roles.spellings)
        roles.notes.append(note("joined", columns=join_names([repr(column.name) for column in roles.features], 12)))
    state.results.notes += roles.notes
    used = set(encoder.may_read())
    encoder.ignored = [name for name in dict.fromkeys([*encoder.ignored, *source.names]) if name not in used]


def inherited(settings: Settings, earlier: State) -> Settings:
    """The earlier model's options, and those that are given, where they may differ."""
    old, given, target = earlier.settings, settings.given(), earlier.encoder.target.column.name
    stored = {name: getattr(old, name) for name in _INHERITED}
    fixed = stored | {"target": target, "loss": earlier.loss.name}
    if earlier.loss.option:
        fixed[earlier.loss.option] = earlier.loss.parameter
    if differing := _differences(given | {"target": settings.target}, fixed, earlier):
        raise UsageError(
            f"{flag(differing[0])} differs from that of {settings.warm_start}. "
            "Leave it out, or train without --warm-start."
        )
    added = {name: list(dict.fromkeys(getattr(old, name) + getattr(settings, name))) for name in _ADDED_TO}
    added["ignore"] = [name for name in added["ignore"] if name not in settings.features]
    configure.check(merged := Settings.of(target, **stored | configure.warm_start_options(old, settings) | added))
    return merged


def _meaning(value: Any) -> Any:
    """Of an option's value: neither letter case nor the order of a list matters."""
    return {*map(_meaning, value)} if isinstance(value, tuple | list) else str(value).casefold()


def _differences(given: dict[str, Any], fixed: dict[str, Any], earlier: State) -> list[str]:
    """The options that would change what the model has, not just add to it."""
    names = given.keys() & {*_FIXED, "absorb", "target"}
    differing = [n for n in fixed if n in names and _meaning(given[n]) != _meaning(fixed[n])]
    kinds = {name_key(column.name): column.kind for column in earlier.encoder.columns}
    features, ignore, categorical = ({*map(name_key, given.get(n, ()))} for n in ("features", "ignore", "categorical"))
    crossed = {name_key(column.name) for term in earlier.encoder.terms if term.columns[1:] for column in term.columns}
    old = earlier.settings
    named = {
        *map(name_key, (*old.curves, *old.text, *old.absorb, *earlier.encoder.references))
    }  # join without --features
    differing += ["features"] * bool(features and kinds.keys() - features - crossed - named)
    differing += ["ignore"] * bool(ignore & kinds.keys())
    free_text = {name_key(term.name) for term in earlier.encoder.sparse}
    differing += ["text"] * any(
        name in kinds and name not in free_text for name in map(name_key, given.get("text", ()))
    )
    return differing + ["categorical"] * any(kinds.get(name, "text") != "text" for name in categorical)
