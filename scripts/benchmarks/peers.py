"""One pass of another tool over a workload, each in the quickest way that we know: peers.py NAME PATH"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def _tables(path: Path, rows: int) -> Iterator[Any]:
    import pyarrow as pa
    from pyarrow import parquet

    for file in sorted(path.glob("*")) or [path]:
        for batch in parquet.ParquetFile(file, pre_buffer=False).iter_batches(rows):
            yield pa.table(batch)


def _parse(path: Path) -> int:
    from pyarrow import BufferReader, csv

    rows = 0
    with path.open("rb") as file:
        options = csv.ReadOptions(column_names=file.readline().decode().split(","))
        while text := file.read(32 << 20) + file.readline():
            rows += len(csv.read_csv(BufferReader(text), options))
    return rows


def reading(path: Path) -> None:
    """Arrow decodes every value on all cores, and nothing is kept."""
    if not (_parse(path) if path.suffix == ".csv" else sum(map(len, _tables(path, 1 << 16)))):
        sys.exit(f"{path} has no rows.")


def river(path: Path) -> None:
    from river import linear_model

    regression = linear_model.LinearRegression()
    for table in _tables(path, 1 << 14):
        regression.learn_many(table.remove_column(0), table.column(0))


def sklearn(path: Path) -> None:
    import numpy as np
    from sklearn import linear_model

    regression = linear_model.SGDRegressor()
    for table in _tables(path, 1 << 13):
        regression.partial_fit(np.stack(table.columns[1:], axis=1), table.column(0).to_numpy())


def fixest_two_way(path: Path, absorbed: str = "") -> None:
    import pandas as pd
    import pyfixest

    frame = pd.read_parquet(path)
    formula = f"y ~ {' + '.join(frame.filter(like='x'))}{absorbed}"
    pyfixest.feols(formula, frame, vcov={"CRV1": "firm+year"}, copy_data=False, lean=True).se()


def fixest_two_way_absorbed(path: Path) -> None:
    fixest_two_way(path, " | firm + year")


def fixest_logit(path: Path) -> None:
    import pandas as pd
    import pyfixest

    pyfixest.feglm("y ~ x0 + x1 | worker + firm", pd.read_parquet(path), family="logit", vcov={"CRV1": "firm"})


def vowpal_wabbit(path: Path) -> None:
    """It does not read Parquet. For clicks it keeps a binary cache, and from then on does not parse the CSV."""
    from vowpalwabbit import Workspace

    with path.open() as lines:
        _, *features = next(lines).strip().split(",")
    arguments = ["--data", str(path), "--csv", "--csv_header", ",".join(["_label", *features]), "--quiet"]
    if path.name.startswith("clicks"):
        arguments += ["--loss_function=logistic", "--bit_precision=22", f"--cache_file={path.with_suffix('.cache')}"]
    if not Workspace(arg_list=arguments).get_weighted_examples():
        sys.exit("Vowpal Wabbit learned from no row.")


def vowpal_wabbit_text(path: Path) -> None:
    """Its own format, with no cache, as on a first pass."""
    from vowpalwabbit import Workspace

    arguments = ["--data", str(path), "--loss_function=logistic", "--bit_precision=22", "--quiet"]
    if not Workspace(arg_list=arguments).get_weighted_examples():
        sys.exit("Vowpal Wabbit learned from no row.")


def vowpal_wabbit_answers(path: Path) -> None:
    """Its own format, with a prediction on standard output for each line before that is learned."""
    from vowpalwabbit import Workspace

    if not Workspace(arg_list=["--data", str(path), "-p", "/dev/stdout", "--quiet"]).get_weighted_examples():
        sys.exit("Vowpal Wabbit learned from no row.")


if __name__ == "__main__":
    peers = (reading, river, sklearn, vowpal_wabbit, vowpal_wabbit_text, vowpal_wabbit_answers)
    fixest = (fixest_two_way, fixest_two_way_absorbed, fixest_logit)
    {peer.__name__: peer for peer in (*peers, *fixest)}[sys.argv[1]](Path(sys.argv[2]))
