"""Time and memory as rows and columns grow."""

from pathlib import Path

from measuring import in_turn, linked, print_table, script, training, workload

CELLS = 64_000_000


def row(rows: int, columns: int, data: Path) -> list[str]:
    *own, reading = in_turn([training(data), training(data, "--solver", "sgd"), script("peers", "reading", data)])
    costs = [f"{each.seconds:.1f} s, {each.megabytes:.0f} MB" for each in own]
    return [f"{rows:,}", f"{columns:,}", *costs, f"{reading.seconds:.1f} s"]


if __name__ == "__main__":
    sizes = [(n * 5_000_000, 32, linked(workload("numbers", 5_000_000), n)) for n in (1, 4, 16)]
    sizes += [(CELLS // n, n, workload("numbers", CELLS // n, columns=n)) for n in (8, 128, 1024)]
    print_table(["rows", "columns", "exact", "SGD", "only reading"], (row(*size) for size in sizes))
