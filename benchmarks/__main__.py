"""Run workloads, each in a process of its own, and print a Markdown table."""

import argparse
import importlib
import pkgutil
import subprocess
import sys
import time
import warnings

import benchmarks
from benchmarks.harness import WORKLOADS, Row

HEAD = "| workload | daskconform | beside | ratio | target | memory: ours, peer |\n|---|--:|---|--:|---|--:|"


def _time(seconds: float) -> str:
    return (
        f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s" if seconds < 999 else f"{seconds:,.0f} s"
    )


def _ratio(value: float) -> str:
    return (
        f"{value:,.0f}x"
        if value >= 100
        else f"{value:.3g}x"
        if value >= 10
        else f"{value:.2f}".rstrip("0").rstrip(".") + "x"
    )


def _line(name: str, title: str, row: Row) -> str:
    target = "no slower" if row.slack else _ratio(row.target)
    target += f", under {row.most_bytes / 1e9:g} GB" if row.most_bytes < float("inf") else ""
    cells = [
        f"**{name}** {title}" + (f": {row.case}" if row.case else ""),
        _time(row.ours.seconds),
        f"{row.peer.name}, {_time(row.peer.seconds)}",
        _ratio(row.peer.seconds / row.ours.seconds),
        target + ("" if row.met else " **missed**"),
        f"{row.ours.peak_bytes / 1e6:,.0f}, {row.peer.peak_bytes / 1e6:,.0f} MB",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"benchmarks.{module.name}")
    names = sorted(WORKLOADS, key=lambda name: int(name) if name.isdigit() else 100)
    listing = "\n".join(f"  {name:<16}{WORKLOADS[name][0]}" for name in names)
    parser = argparse.ArgumentParser(
        "python -m benchmarks", epilog=f"workloads:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", help="by default, all")
    parser.add_argument("--here", action="store_true", help="run in this process, as for a profiler")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(names):
        parser.error(f"no workload {', '.join(sorted(unknown))}")
    failed = False
    if not arguments.here:
        print(HEAD, flush=True)
    for name in arguments.workloads or names:
        if not arguments.here:
            start = time.monotonic()
            failed |= subprocess.run([sys.executable, "-m", "benchmarks", "--here", name]).returncode != 0
            print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
            continue
        warnings.simplefilter("ignore")
        title, function = WORKLOADS[name]
        for row in function():
            print(_line(name, title, row), flush=True)
            failed |= not row.met
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
