"""The pages that are looked up, and not read through, say what the code says."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def texts_in(path):
    """Yields each string of a module, with … for what is filled in."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield re.sub(r"\{\w+(?:[!:][^}]*)?\}|%s", "…", node.value)


def test_each_quoted_message_stands_in_the_source():
    source = "\0".join(text for path in ROOT.glob("streamgd/**/*.py") for text in texts_in(path))
    quoted = re.findall(r"^\| `([^`]+)` \|", (ROOT / "docs/errors.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert len(quoted) > 50
    assert [message for message in quoted if message not in source] == []
