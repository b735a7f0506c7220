"""Training beside the quickest peer for each job, and beside only reading. Draws docs/speed.png."""

from measuring import (
    FOLDER,
    MODEL,
    ROOT,
    Cost,
    in_turn,
    linked,
    print_table,
    script,
    streamgd,
    training,
    workload,
)

SGD = ("--solver", "sgd")


def draw(results: dict[tuple[str, str], list[Cost]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 7.5), dpi=100, layout="constrained")
    panels = figure.subplots(len(results), sharex=True)
    for axes, ((job, peer), costs) in zip(panels, results.items(), strict=True):
        seconds = [each.seconds for each in costs[:3]]
        bars = axes.barh(["streamgd", peer, "only reading"], seconds, color=["#2b6cb0", "#dd6b20", "#a0aec0"])
        axes.bar_label(bars, fmt="%.1f s", padding=3)
        axes.set_title(job, loc="left", fontsize=10, fontweight="bold")
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("seconds for the whole process")
    figure.savefig(ROOT / "docs" / "speed.png")


def main() -> None:
    parquet, text = linked(workload("numbers", 5_000_000), 4), workload("rounded", 4_000_000, "csv")
    packed = linked(workload("rounded", 5_000_000), 4)
    clicks, clicks_as_text = (workload("clicks", 4_000_000, suffix, 39) for suffix in ("parquet", "csv"))
    jobs = {
        ("20M x 32 Parquet, exact", "River"): (parquet, (), script("peers", "river", parquet)),
        ("20M x 32 Parquet, SGD", "scikit-learn"): (parquet, SGD, script("peers", "sklearn", parquet)),
        ("20M x 32 Parquet, rounded, exact", "River"): (packed, (), script("peers", "river", packed)),
        ("4M x 32 CSV, exact", "Vowpal Wabbit"): (text, (), script("peers", "vowpal_wabbit", text)),
        ("4M clicks, Parquet, SGD", "Vowpal Wabbit"): (clicks, SGD, script("peers", "vowpal_wabbit", clicks_as_text)),
        ("4M clicks, Parquet, auto", "Vowpal Wabbit"): (clicks, (), script("peers", "vowpal_wabbit", clicks_as_text)),
    }
    results, rows = {}, []
    for name, (data, options, peer) in jobs.items():
        train, predict = training(data, *options), streamgd("predict", MODEL, data, "--output", FOLDER / "out.parquet")
        results[name] = in_turn([train, peer, script("peers", "reading", data), predict])
        own, other, reading, scoring = (each.seconds for each in results[name])
        ratios = [f"{name[1]}, {other:.1f} s", f"{other / own:.1f}x", f"{reading:.1f} s"]
        rows.append([name[0], f"{own:.1f} s", *ratios, f"{scoring:.1f} s"])
    print_table(["job", "train", "peer", "ahead by", "only reading", "predict"], rows)
    draw(results)


if __name__ == "__main__":
    main()
