"""One pass of SGD over Vowpal Wabbit text, beside Vowpal Wabbit."""

from measuring import MODEL, in_turn, print_table, script, streamgd, workload

JOBS = {
    "4M clicks: 13 numbers and 26 codes": ("clicks", 4_000_000, "vw", 39),
    "4M documents of 50 words": ("tokens", 4_000_000, "vw", 50),
}


def main() -> None:
    rows = []
    for name, job in JOBS.items():
        path = workload(*job)
        train = streamgd("train", path, "--target", "label", "--solver", "sgd", "--model", MODEL, "--quiet")
        own, peer = in_turn([train, script("peers", "vowpal_wabbit_text", path)])
        times = [f"{each.seconds:.1f} s, {each.megabytes:.0f} MB" for each in (own, peer)]
        rows.append([name, f"{path.stat().st_size / 1e9:.1f} GB", *times, f"{peer.seconds / own.seconds:.1f}x"])
    print_table(["job", "file", "streamgd", "Vowpal Wabbit", "ahead by"], rows)


if __name__ == "__main__":
    main()
