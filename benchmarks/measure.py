"""Running a command as a whole process: its wall time, and the peak memory of every process."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

L1DIST = (sys.executable, "-m", "l1dist")


@dataclass(frozen=True)
class Measured:
    seconds: float
    peaks: list[int]  # resident bytes of each process, the command's own first
    summary: dict  # the JSON line that the command printed

    def figures(self) -> dict:
        """`peak_gb` adds up the peaks, though they need not coincide and share their libraries."""
        shards = self.summary.get("shards", [])
        return {
            "seconds": round(self.seconds, 1),
            "stages": {name: round(value, 1) for name, value in self.summary["seconds"].items()},
            "peak_gb": round(sum(self.peaks) / 1e9, 2),
            "each_gb": [round(peak / 1e9, 2) for peak in self.peaks],
            "sent_mb": [round(shard["bytes_sent"] / 1e6) for shard in shards],
            "recall": self.summary.get("recall"),
        }


def measure(*command: object) -> Measured:
    peaks: dict[int, int] = {}
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=output)
        while True:
            with contextlib.suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                for member in (parent, *parent.children(recursive=True)):
                    peaks[member.pid] = max(peaks.get(member.pid, 0), _high_water(member.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
                break
        seconds = time.perf_counter() - began
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        output.seek(0)
        return Measured(seconds, list(peaks.values()), json.loads(output.readlines()[-1]))


def _high_water(pid: int) -> int:
    """The most that a process has ever held, as Linux records it, so that no spike is missed."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return 0
