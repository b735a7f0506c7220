"""Telling the files that a model has learned from changed and new ones."""

import json
import os
import shutil
from pathlib import Path

import pytest
from data.reading import rows_of, saved

import streamgd
from streamgd.data import ReadOptions, open_source


def numbers(first, count=500):
    return "n\n" + "".join(f"{n}\n" for n in range(first, first + count))


class Nightly:
    records = ()

    def __call__(self, data, again="none"):
        """The names of the learned, the changed and the new files."""
        self.found = open_source(data, ReadOptions()).compare(self.records, again)
        self.records = json.loads(json.dumps(self.found.records))
        return tuple(" ".join(Path(name).name for name in names) for names in self.found[:3])


@pytest.fixture
def night():
    return Nightly()


def test_a_growing_folder(night, tmp_path):
    assert night(saved(tmp_path, numbers(0), "day=1/a")) == ("", "", "a")
    saved(tmp_path, "n\n7\n", "day=2/b")
    assert night(tmp_path) == ("a", "", "b")
    rest = night.found.unlearned
    assert rows_of(rest.blocks(rest.sample(rest.names).columns)) == [(7, 2)]
    assert night(tmp_path) == ("a b", "", "")
    assert night.found.unlearned is None


def test_touched_copied_moved_and_differently_named_files_are_the_same(night, tmp_path, monkeypatch):
    path = saved(tmp_path, numbers(0), "first/a")
    night(path)
    os.utime(path, ns=(1, 1))
    monkeypatch.chdir(tmp_path)
    assert night("first/../first/a") == night(path.as_uri()) == ("a", "", "")
    for number in range(5):
        assert night(shutil.copy(path, f"copy{number}")) == (f"copy{number}", "", "")
    assert len(night.records) == 2


def test_equal_names_or_contents_do_not_make_files_the_same(night, tmp_path):
    assert night([saved(tmp_path, numbers(0), name) for name in ("k=1/a", "k=1/twin")]) == ("", "", "a twin")
    assert night(saved(tmp_path, numbers(0), "k=2/a")) == ("", "", "a")
    assert night(saved(tmp_path, numbers(1), "other/a")) == ("", "", "a")


@pytest.mark.parametrize(
    "content",
    [numbers(0, 100_001), numbers(5), numbers(0, 100_000).replace("\n40000\n", "\n40001\n")],
    ids=["appended", "rewritten", "edited"],
)
def test_other_contents_at_the_same_place_stay_changed(content, night, tmp_path):
    path = saved(tmp_path, numbers(0, 100_000), "a")
    os.utime(path, ns=(1, 1))
    night(tmp_path)
    saved(tmp_path, content, "a")
    assert night(tmp_path) == night(tmp_path) == ("", "a", "")


def test_a_file_that_has_grown_and_moved_is_new(night, tmp_path):
    night(saved(tmp_path, numbers(0), "log"))
    assert night(saved(tmp_path, numbers(0, 900), "log.1")) == ("", "", "log.1")


@pytest.mark.parametrize("name", ["least-squares.sgd", "least-squares.sgd.ckpt"])
def test_the_records_of_format_2_still_tell_files_apart(name, tmp_path, small_blocks):
    stored = Path(__file__).parents[2] / "stored" / "2"
    data, model = Path(shutil.copy(stored / "houses.csv", tmp_path)), tmp_path / "least-squares.sgd"
    options = streamgd.load(shutil.copy(stored / name, tmp_path)).options
    if name.endswith(".ckpt"):
        content = data.read_bytes()
        data.write_bytes(content[:200] + content[200:].replace(b"1", b"2", 1))
        with pytest.raises(streamgd.CheckpointError, match=r"houses\.csv was modified\. To begin"):
            streamgd.train(data, **options, model=model, same_data=True)
        data.write_bytes(content)
        streamgd.train(data, **options, model=model, same_data=True)
    assert streamgd.train(data, options["target"], warm_start=model).summary()["rows"] == 840


def test_learning_files_again(night, tmp_path):
    saved(tmp_path, numbers(0), "old")
    saved(tmp_path, numbers(1), "today")
    night(tmp_path)
    saved(tmp_path, numbers(2), "today")
    assert night(tmp_path, "changed") == ("old", "", "today")
    saved(tmp_path, numbers(1), "yesterday")
    assert night(tmp_path, "changed") == night(tmp_path) == ("old today yesterday", "", "")
    records = night.records
    assert night(tmp_path, "all") == ("", "", "old today yesterday")
    assert night.records == records


def test_tables_are_always_new_and_keep_the_records(night, tmp_path):
    night(saved(tmp_path, numbers(0)))
    records = night.records
    night({"n": [1, 2]})
    assert night.found.unlearned.names == ["n"]
    assert night.records == records
