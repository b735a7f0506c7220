"""Training on half as much again as this machine has memory."""

import math
import os

from measuring import cost, linked, print_table, training, workload

ROWS = 5_000_000

if __name__ == "__main__":
    memory, file = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), workload("numbers", ROWS)
    copies = math.ceil(1.5 * memory / file.stat().st_size)
    print(
        f"{copies * ROWS:,} rows in {copies * file.stat().st_size / 1e9:.0f} GB, with {memory / 1e9:.0f} GB of memory"
    )
    rows = []
    for solver in ("auto", "sgd"):
        cost(training(file, "--solver", solver))  # compiles
        seconds, megabytes = cost(training(linked(file, copies), "--solver", solver))
        rows.append([f"`{solver}`", f"{seconds:.0f} s", f"{megabytes:.0f} MB"])
    print_table(["solver", "time", "peak memory"], rows)
