"""What the tests of the reading layer share."""

from streamgd.data import ReadOptions, open_source


def saved(folder, content, name="data.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def rows_of(blocks):
    return [tuple(row.values()) for block in blocks for row in block.decode().table.to_pylist()]


def read(data, names=None, expected=(), text=(), **options):
    """The rows as training meets them: after a sample has settled the kinds."""
    with open_source(data, ReadOptions(**options), expected) as source:
        return rows_of(source.blocks(source.sample(names or source.names, text).columns))


def score(data, columns, **options):
    """The rows as scoring meets them: with the kinds given."""
    with open_source(data, ReadOptions(**options), [column.name for column in columns]) as source:
        return rows_of(source.blocks(columns))


def kinds(data, **options):
    with open_source(data, ReadOptions(**options)) as source:
        return [column.kind for column in source.sample(source.names).columns]


def contents(blocks):
    """The rows and their origins, which are the same however chunks are gathered."""
    blocks = list(blocks)
    origins = [origin for block in blocks for origin in block.origins()]
    return rows_of(blocks), [(file, stretch, first + n) for file, stretch, first, rows in origins for n in range(rows)]
