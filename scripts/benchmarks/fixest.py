"""An economist's regressions beside pyfixest, each as a whole process that starts from a Parquet file."""

from measuring import in_turn, print_table, script, training, workload

TWO_WAY = ("--cluster-by", "firm,year")
JOBS = {
    "5M rows, two-way clusters": (("firm_years", 5_000_000, "parquet", 5), TWO_WAY, "fixest_two_way"),
    "the same with both absorbed": (
        ("firm_years", 5_000_000, "parquet", 5),
        (*TWO_WAY, "--absorb", "firm,year"),
        "fixest_two_way_absorbed",
    ),
    "1M rows, logistic, 100,000 workers and 5,000 firms absorbed": (
        ("panel", 1_000_000, "parquet", 2),
        ("--loss", "logistic", "--absorb", "worker,firm", "--cluster-by", "firm"),
        "fixest_logit",
    ),
}


def main() -> None:
    rows = []
    for name, (data, options, peer) in JOBS.items():
        path = workload(*data)
        ours, theirs = in_turn([training(path, *options), script("peers", peer, path)])
        costs = [f"{each.seconds:.1f} s, {each.megabytes:.0f} MB" for each in (ours, theirs)]
        rows.append([name, *costs, f"{theirs.seconds / ours.seconds:.1f}x"])
    print_table(["job", "streamgd", "pyfixest", "ahead by"], rows)


if __name__ == "__main__":
    main()
