"""What a summary points out, such as a column that was left out or a fit that has not converged.

Any part of a job may make a note. It is stored in the model as a code and its fields, and worded only when it is
shown. So the words may change in any release, but a code and its fields are part of the model format.
"""

from typing import Any

from streamgd.core.messages import for_caller

Note = dict[str, Any]

_WORDS = {
    "text": "{text}",
    "left out": "Left out {column!r}: it is {reason}. To use it, name it in --features.",
    "overlooked": "Left out {columns}, first met far into the data. To use such a key, name it in --features.",
    "free text": "{column!r} looks like free text, and is {treated}. To learn its words, give --text {column!r}.",
    "ids": "Taken as quantities, though they look like ids: {columns}. For a weight for each value, give "
    "--categorical.",
    "joined": "New since the model was last trained: {columns}. Earlier rows count as missing there.",
    "case merged": "In {column!r}, spellings that differ only by letter case are one level: {spellings}. "
    "To keep them apart, give --keep-case {column!r}.",
    "case kept": "{column!r} has levels that differ only by letter case, and are kept apart: {spellings}.",
    "no label": "Where the target is {word!r} it counts as missing. If that is a label, give --categorical {target!r}.",
    "hashed": "There were more levels than can be named, so the later ones share a hashed table.",
    "files learned": "Skipped {count:,} file(s) learned before: {names}. To learn them again, give --relearn.",
    "files changed": "Skipped {count:,} file(s) that changed after the model learned them: {names}.",
    "nothing held out": "No row was held out. Raise --holdout.",
    "best epoch": "Kept epoch {best} of {epochs}, which has the least held-out loss.",
    "goal not met": "Not converged: the loss had not met its goal after epoch {epochs}. Raise --epochs.",
    "not converged": "Not converged: stopped after pass {passes}. Raise {limit} for the exact fit.",
    "too few rows": "There are too few rows for this many weights, so many models fit them. "
    "Without --l2 0, --errors or --cluster-by, they are shrunk.",
    "separable": "The classes are all but separable. Look for a column that gives the target away.",
    "separation": "Stopped at finite weights, though separation leaves no finite optimum: some rows are predicted "
    "perfectly. The coefficients that do this mean nothing.",
    "outliers": "Passed over a row {count:,} time(s) for an outlier, a value far beyond all others of its column.",
    "shrunk": "Shrunk: {terms}. For the classical fit, give --l2 0.",
    "weights count": "The weights are whole numbers, so each counts as so many rows. For standard errors that do too, "
    "give `--weight-kind counts`. If they are survey weights or precisions, give `--weight-kind relative`.",
    "weights relative": "The weights have fractions or a common divisor, so they are taken as relative, and their "
    "scale changes nothing. If each stands for so many rows, give `--weight-kind counts`.",
    "approximate": "The earlier rows are known only approximately, so there are no standard errors. "
    "For those, train on all the data without --warm-start.",
    "weights only": "This solver takes only the earlier model's weights, as a place to start, so the fit is to the new "
    "rows alone. To keep the earlier rows, leave out --solver, or train on all the data without --warm-start.",
    "curves": "Curves in {columns} would lower the loss by about {gain:.0%}. Try `--curves all`, "
    "and `--interact auto`.",
    "binding": "The constraint binds for {columns}: a free fit would not be monotone. Standard errors, intervals and "
    "AIC count the coefficients as free. If the truth is monotone they tend to be cautious, and if not they are wrong.",
    "cross-validated": "Chosen by cross-validation: {penalties}, with a held-out loss of {loss:.6g}.",
    "alpha of a sample": "Steps row by row keep the alpha that was estimated on a sample of {rows:,} rows. "
    "For that of all rows, give `--solver newton` or lbfgs.",
    "no overdispersion": "The counts vary no more than Poisson's, so alpha is next to 0 and the fit is that of "
    "`--loss poisson`.",
    "too wide": "Went on with lbfgs: newton takes at most {most:,} weights.",
    "no events": "{count:,} absorbed level(s) have only targets of 0. They predict 0, and tell nothing else.",
    "one label": "{count:,} absorbed level(s) have only one label. They predict it with certainty, and their {rows:,} "
    "row(s) tell nothing else.",
}
_NO_ERRORS = {
    "not asked": "they were not computed. For them, train with `--errors robust`.",
    "unfinished": "the job is not finished.",
    "events": "the model has learned events since it was trained on files.",
    "penalised": "a penalty biases the coefficients, so intervals would not hold.",
    "curves": "sgd smooths curves, by an amount that it does not record.",
    "no likelihood": "this loss is no likelihood. For them, give one that is, such as `--loss logistic` for labels.",
    "not converged": "the fit has not converged.",
    "separable": "under separation the estimates are infinite.",
    "too few rows": "there are too few rows for this many coefficients.",
    "one cluster": "all rows are in one cluster.",
    "approximate": "the earlier rows are known only approximately. For them, train on all the data.",
    "warm start": "they need every row at the new coefficients. For them, train on all the data.",
    "rows gone": "they need the rows again, and not all were learned, or kept from the stream.",
    "shrunk by steps": "sgd shrinks a column of many levels, by an amount that it does not record.",
    "too wide": "they take at most 2,000 coefficients, beside plain text columns that are shrunk or absorbed.",
    "costly": "beside so many levels they take much time and memory. For them, give `--errors classical` or robust.",
}
_WORDS |= {f"no errors: {reason}": f"No standard errors: {words}" for reason, words in _NO_ERRORS.items()}
_ADVICE = ("binding", "curves", "ids", "weights count", "weights relative")
_NOT_CONVERGED = ("goal not met", "not converged", "separation")


def note(code: str, **fields: Any) -> Note:
    """Return a note with this code, and the fields that its words take."""
    return {"code": code, **fields}


def note_text(note: Note) -> str:
    """Return the note in words, with options as the caller spells them."""
    return for_caller(_WORDS[note["code"]].format(**note))


def is_warning(note: Note) -> bool:
    """Return whether `train` logs the note as a warning. Mere advice stays in the summary."""
    return note["code"] not in _ADVICE


def convergence_warnings(notes: list[Note]) -> list[str]:
    """Return the words of the notes that tell of a fit short of its optimum, which even a quiet job must say."""
    return [note_text(note) for note in notes if note["code"] in _NOT_CONVERGED]


def join_names(names: list[str], most: int = 3, between: str = ", ") -> str:
    """Return the first few names and a count of the others, as in "a, b, c, and 5 more"."""
    if len(names) > most:
        names = [*names[:most], f"and {len(names) - most:,} more"]
    return between.join(names)
