"""How much memory this process has held."""

import re
import sys
from pathlib import Path


def peak_resident_bytes() -> int:
    if sys.platform == "darwin":
        import resource  # Windows has none, and ffprofile imports this module there

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux getrusage would report the parent's peak, if that was higher when it started this process.
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
