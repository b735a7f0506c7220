"""Hive's partitions: a folder such as year=2024 gives a column and its value to all rows of the files below it."""

from urllib.parse import unquote

Partition = dict[str, str | None]
"""The value that each partition column has in one file. None is a missing value."""

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_of(path: str) -> Partition:
    """Return the columns and values that the folders in a file's path name."""
    partition: Partition = {}
    for folder in path.split("/")[:-1]:
        key, equals, value = folder.partition("=")
        if key and equals:
            partition[unquote(key)] = None if value == _HIVE_NULL else unquote(value)
    return partition
