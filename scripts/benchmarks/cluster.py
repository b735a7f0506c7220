"""One worker and two, on this machine, beside the same job without a cluster."""

import logging

from distributed import LocalCluster
from measuring import in_turn, linked, print_table, training, workload


def seconds(*options: object) -> list[str]:
    data = linked(workload("numbers", 5_000_000), 16)
    costs = in_turn([training(data, "--solver", solver, *options) for solver in ("auto", "sgd")], rounds=1)
    return [f"{each.seconds:.1f} s" for each in costs]


if __name__ == "__main__":
    rows = [["no cluster", *seconds()]]
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    for workers in (1, 2):
        with LocalCluster(n_workers=workers, threads_per_worker=1, **private) as cluster:
            rows.append([str(workers), *seconds("--scheduler", cluster.scheduler_address)])
    print_table(["workers", "exact", "SGD"], rows)
