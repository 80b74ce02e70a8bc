"""The latency method against the published runs that it was not fitted to: `python benchmarks/estimates.py`."""

from ffboards.latency import MARGINS, check_method, published_runs

print("| Boards | Held-out runs | Inside the range | Median error | Worst error |\n|---|---:|---:|---:|---:|")
for kind in MARGINS:
    check = check_method(kind)
    print(f"| {kind} | {check.runs} | {check.in_range} | {check.median_error:.0f}% | {check.worst_error:.0f}% |")

print("\n| Board | Engine | Network | Published, ms | Estimated, ms | Ratio |\n|---|---|---|---:|---:|---:|")
for run in published_runs():
    if run.held_out:
        figures = f"{run.ms:g} | {run.estimated_ms:.3g} | {run.estimated_ms / run.ms:.2f}"
        print(f"| {run.board} | {run.engine} | {run.network}, {run.work.precision} | {figures} |")
