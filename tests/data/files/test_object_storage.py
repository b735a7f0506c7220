"""Against an S3-compatible server on loopback."""

import io
import json
import pickle
from itertools import islice

import boto3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.reading import read, rows_of
from deltalake import DeltaTable, write_deltalake
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer

from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions, open_source
from streamgd.data.files.listing import list_files

KEY, SECRET = "testingkey", "testingsecret"
COLUMNS = [Column("n", "number")]
NUMBERS = "n\n" + "".join(f"{n}\n" for n in range(20_000))


class Store:
    def __init__(self, port):
        self.query = f"?scheme=http&endpoint_override=127.0.0.1:{port}&region=us-east-1"
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{port}", **keys)
        self.client.create_bucket(Bucket="lake")

    def url(self, path):
        return f"s3://{KEY}:{SECRET}@lake/{path}{self.query}"

    def put(self, path, content):
        self.client.put_object(Bucket="lake", Key=path, Body=content)
        return self.url(path)


@pytest.fixture(scope="module")
def store():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        yield Store(server.get_host_and_port()[1])
        server.stop()


def parquet():
    buffer = io.BytesIO()
    pq.write_table(pa.table({"n": np.arange(20_000)}), buffer, row_group_size=5_000)
    return buffer.getvalue()


@pytest.mark.parametrize("content", [NUMBERS, parquet()], ids=["csv", "parquet"])
def test_reading_resuming_and_sharing(store, content):
    source = open_source(store.put("numbers", content), ReadOptions(block_bytes=30_000))
    blocks = list(source.blocks(source.sample(["n"]).columns))
    assert rows_of(blocks) == [(n,) for n in range(20_000)]
    assert (source.resumable, source.cheap, source.paths) == (True, False, [])
    assert rows_of(pickle.loads(pickle.dumps(source)).blocks(COLUMNS, blocks[1].end)) == rows_of(blocks[2:])


def test_folders_globs_and_partitions(store):
    for path in ("hive/k=a/0.csv", "hive/k=b/0.csv", "hive/k=b/1.tsv", "hive/_SUCCESS"):
        store.put(path, "n\n1\n")
    assert read(store.url("hive/")) == [(1, "a"), (1, "b"), (1, "b")]
    assert read(store.url("hive/*/*.csv")) == read(store.url("hive/**/0.*")) == [(1, "a"), (1, "b")]


def test_brackets_in_a_glob_and_a_marker_beside_a_folder(store):
    for number, name in enumerate("abc"):
        store.put(f"marked/{name}.csv", f"n\n{number}\n")
    store.put("marked", "")
    assert read(store.url("marked")) == read(store.url("marked/")) == [(0,), (1,), (2,)]
    assert read(store.url("marked/[ac].csv")) == read(store.url("mark*/[!b].csv")) == [(0,), (2,)]


def test_a_delta_table(store, tmp_path):
    for numbers, mode in (([1, 2], "append"), ([3, 4], "overwrite"), ([5, 6], "append")):
        write_deltalake(tmp_path, pa.table({"n": numbers, "k": ["a", "b"]}), mode=mode, partition_by="k")
        if mode == "overwrite":
            DeltaTable(tmp_path).create_checkpoint()
    for path in tmp_path.rglob("*"):
        if path.is_file():
            store.put(f"tables/delta/{path.relative_to(tmp_path).as_posix()}", path.read_bytes())
    assert sorted(read(store.url("tables"))) == [(3, "a"), (4, "b"), (5, "a"), (6, "b")]
    assert sorted(read(store.url("tables/delta/k=b/*.parquet"), ["n"])) == [(4,), (6,)]
    store.put("tables/delta/_delta_log/_last_checkpoint", "")
    assert len(read(store.url("tables"))) == 4


def test_a_delta_table_that_was_compacted_after_it_was_learned(store, tmp_path):
    def uploaded():
        for path in tmp_path.rglob("*.*"):
            store.put(f"compacted/{path.relative_to(tmp_path).as_posix()}", path.read_bytes())
        return open_source(store.url("compacted"), ReadOptions())

    for number in (1, 2):
        write_deltalake(tmp_path, pa.table({"n": [number]}), mode="append")
    records = uploaded().compare().records
    DeltaTable(tmp_path).optimize.compact()
    write_deltalake(tmp_path, pa.table({"n": [3]}), mode="append")
    DeltaTable(tmp_path).create_checkpoint()
    assert rows_of(uploaded().compare(records).unlearned.blocks(COLUMNS)) == [(3,)]


@pytest.mark.parametrize("blocks_before", [0, 1])
def test_an_object_replaced_at_the_same_size_is_refused(store, blocks_before):
    source = open_source(store.put("replaced.csv", NUMBERS), ReadOptions(block_bytes=30_000))
    source.shards(1)
    blocks = pickle.loads(pickle.dumps(source)).blocks(COLUMNS)
    rows_of(islice(blocks, blocks_before))
    store.put("replaced.csv", NUMBERS.replace("1", "2"))
    with pytest.raises(DataError, match=r"s3://lake/replaced\.csv changed while"):
        rows_of(blocks)


def test_a_listing_of_more_than_one_page(store):
    backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
    for number in range(1_050):
        backend.put_object("lake", f"many/{number:04}.csv", f"n\n{number}\n".encode())
    files = list_files([store.url("many")], None)
    assert [file.relative for file in files] == [f"{number:04}.csv" for number in range(1_050)]


def test_a_change_is_noticed_and_no_credential_is_kept(store):
    source = open_source(store.put("edited.csv", "n\n1\n"), ReadOptions())
    fingerprint = source.fingerprint()
    assert open_source(store.url("edited.csv"), ReadOptions()).describe_change(fingerprint) is None
    assert "edited.csv" in open_source(store.put("edited.csv", "n\n2\n"), ReadOptions()).describe_change(fingerprint)
    assert source.name == "s3://lake/edited.csv"
    assert "testing" not in json.dumps(
        [fingerprint, open_source(store.url("edited.csv"), ReadOptions()).compare().records]
    )


@pytest.mark.parametrize("content", [NUMBERS, parquet()], ids=["csv", "parquet"])
def test_a_read_that_fails_midway(store, content):
    blocks = open_source(store.put("vanishing", content), ReadOptions(block_bytes=30_000)).blocks(COLUMNS)
    next(blocks)
    store.client.delete_object(Bucket="lake", Key="vanishing")
    with pytest.raises(DataError, match="s3://lake/vanishing cannot be read") as caught:
        list(blocks)
    assert "testing" not in str(caught.value)


def test_wrong_urls_show_no_credential(store):
    for url in (
        store.url("nothing.csv"),
        store.url("nothing*"),
        store.url("a") + "&x=testing",
        store.url("a").replace("s3", "s4"),
    ):
        with pytest.raises(DataError, match="://lake/") as caught:
            read(url)
        assert "testing" not in str(caught.value)
