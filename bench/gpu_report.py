"""Write the GPU table and chart of docs/ops.md from the JSON of gpu_run.py. This needs no GPU."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from sections import DOCS, chart, table, write_section

RATIO_CAP = 2.0


def row(name: str, case: dict[str, Any]) -> list[str]:
    peers = sorted((time, peer) for peer, time in case["us"].items() if peer != "ours")
    listed = ", ".join(f"{peer} {time:.1f}" for time, peer in peers)
    return [name, f"{case['us']['ours']:.1f}", listed, f"{case['ratio']:.2f}", f"{case['share']:.0%}"]


def mean(cases: list[dict[str, Any]]) -> str:
    return f"{statistics.geometric_mean(min(case['ratio'], RATIO_CAP) for case in cases):.2f}"


def section(card: str, cases: dict[str, Any]) -> str:
    header = ["Case", "Ours, µs", "Peers, µs", "Ratio", "Share of the limit"]
    families: dict[str, list[dict[str, Any]]] = {}
    for case in cases.values():
        families.setdefault(case["family"], []).append(case)
    means = ", ".join(f"{family} {mean(members)}" for family, members in families.items())
    losses = ", ".join(f"{name} {case['ratio']:.2f}" for name, case in cases.items() if round(case["ratio"], 2) < 1)
    paragraphs = [
        f"Measured on one {card}.",
        "![Each case's speed over its fastest peer's](ops_gpu.svg)",
        table(header, [row(name, case) for name, case in cases.items()]),
        f"The geometric mean is {mean(list(cases.values()))}: {means}.",
        f"Slower than a peer: {losses}." if losses else "No case is slower than a peer.",
    ]
    return "\n\n".join(paragraphs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="files from gpu_run.py --json; a case's last figures count")
    runs = [json.loads(path.read_text()) for path in parser.parse_args().runs]
    if len(cards := sorted({run["card"] for run in runs})) > 1:
        parser.error(f"one table is for one card, but these runs are from {' and '.join(cards)}")
    if not (cases := {name: case for run in runs for name, case in run["cases"].items()}):
        parser.error("these runs timed no case")
    write_section(DOCS / "ops.md", "gpu", section(cards[0], cases))
    (DOCS / "ops_gpu.svg").write_text(chart({name: case["ratio"] for name, case in cases.items()}))


if __name__ == "__main__":
    main()
