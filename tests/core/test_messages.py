"""In Python, a message names keywords, and takes no word of its sentence for a value."""

import ast
import re
from pathlib import Path

import pytest
from samples import houses

import streamgd
from streamgd.configure.checks import CHOICES
from streamgd.core.messages import command_line, for_caller
from streamgd.options.settings import OPTIONS, flag


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"l2": "auto", "solver": "sgd"}, "l2='auto' compares .* holdout tells how"),
        ({"t0": 1, "schedule": "constant"}, "t0 and t1 go with schedule='anneal'"),
        ({"weight": "size", "offset": "size"}, r"two roles: look at 'size'\.$"),
        ({"reference": "price=1"}, "positive picks one"),
        ({"temp_dir": "no/such.folder"}, r"^temp_dir='no[/\\]+such.folder' is not"),
    ],
)
def test_a_refusal_reads_as_a_sentence(options, words):
    with pytest.raises(streamgd.UsageError, match=words):
        streamgd.train(houses(20), "price", **options)


@pytest.mark.parametrize(
    ("written", "in_python"),
    [
        ("Give `--loss softmax`, or --l2 0.", "Give loss='softmax', or l2=0."),
        ("Chosen: --l1 1e-05 and --l2 0.25.", "Chosen: l1=1e-05 and l2=0.25."),
        ("Pass `--decimal .` or `--decimal ,`", "Pass decimal='.' or decimal=','"),
        ('Give --text "it\'s", not --no-shuffle.', 'Give text="it\'s", not shuffle=False.'),
        ("'--l2' is no column of a/--l2. See --json.", "'--l2' is no column of a/--l2. See --json."),
    ],
)
def test_a_message_names_options_as_each_caller_spells_them(written, in_python):
    assert for_caller(written) == in_python
    with command_line():
        assert for_caller(written) == written.replace("`", "")


def test_every_message_marks_the_words_that_are_values():
    unmarked = []
    for path in Path(streamgd.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
        for own, word in re.findall(r"(?<!`)(--[\w-]+) ([a-z][\w-]*)", "\n".join(map(str, texts))):
            if is_choice(own, word):
                unmarked.append(f"{path.name}: {own} {word}")
    assert not unmarked


def is_choice(own, word):
    """Whether the flag's option takes this word, though not just any word."""
    name = next((name for name in OPTIONS if flag(name) == own), None)
    if name is None or name in CHOICES:
        return word in CHOICES.get(name, ())
    return OPTIONS[name].kind.accepts(word) and not OPTIONS[name].kind.accepts("anything")
