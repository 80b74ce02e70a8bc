"""A profile against the limits that the user sets."""

from ffexport.profile.record import Profile
from ffruntime.base.units import BYTES, MILLISECONDS, show


def over_budget(
    result: Profile, flash: float | None, ram: float | None, latency_ms: float | None, must_fit: bool = False
) -> list[str]:
    """A line for each broken budget. Latency is judged by the slow end of its range."""
    lines = []
    for name, target in result.targets.items():
        if must_fit and not target.fits and (flash, ram, latency_ms) != (None, None, None):
            slow = f": it {target.load.shortfall(target.board)}" if target.load and target.fits_memory else ""
            lines.append(f"The model does not fit {name}{slow}. Use a smaller model, or a larger target.")
        slowest = target.latency_range_ms[1] if target.latency_range_ms else None
        for what, field, used, budget, units in (
            ("flash", "flash_bytes", target.flash_bytes, flash, BYTES),
            ("ram", "ram_bytes", target.ram_bytes, ram, BYTES),
            ("latency", "latency_ms", slowest, latency_ms, MILLISECONDS),
        ):
            if budget is not None and used is None:
                lines.append(f"{name} has no latency to hold against --max-latency. Give one with --measured.")
            elif budget is not None and used is not None and used > budget:
                need = f"{show(used, units)} ({target.bases[field]})"
                lines.append(f"{name} needs up to {need}, over --max-{what} {show(budget, units)}.")
    return lines
