"""A Jetson's power draw, from `tegrastats`."""

import re
import shutil
import subprocess
import threading
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

_INTERVAL_MS = 100
_FIRST_LINE_SECONDS = 5
_STALE_SECONDS = 5
_RAIL = re.compile(r"\b(V[A-Z0-9_]+) (-?\d+)(?:mW)?/")
# An Orin Nano, NX or Thor has one rail for the board. An AGX Orin has three, which hold the rest.
_TOTALS = (("VDD_IN",), ("VIN",), ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"))


def watts(line: str) -> float | None:
    """Reads each rail's first figure, which is the present one."""
    rails = {name: max(int(milliwatts), 0) for name, milliwatts in _RAIL.findall(line)}
    total = next((names for names in _TOTALS if rails.keys() >= set(names)), None)
    return sum(rails[name] for name in total) / 1000 if total else None


class Meter:
    def __init__(self) -> None:
        self.fault: str | None = None
        """Why nothing is measured."""
        self._samples: list[tuple[float, float]] = []

    def add(self, line: str) -> None:
        if (power := watts(line)) is not None:
            self._samples.append((time.monotonic(), power))

    def joules(self, start: float, end: float) -> float | None:
        """Between two readings of the monotonic clock. A very short step takes the last sample."""
        last = bisect_right(self._samples, end, key=lambda sample: sample[0])
        first = min(bisect_left(self._samples, start, key=lambda sample: sample[0]), last - 1)
        if not last or self._samples[last - 1][0] < end - _STALE_SECONDS:
            return None
        return fmean(power for _, power in self._samples[first:last]) * (end - start)

    @property
    def is_reading(self) -> bool:
        return bool(self._samples)


@contextmanager
def metering() -> Iterator[Meter]:
    meter, spoken = Meter(), threading.Event()
    if not (program := shutil.which("tegrastats")):
        meter.fault = "this machine has no tegrastats"
        yield meter
        return
    command = [program, "--interval", str(_INTERVAL_MS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace") as process:

        def read() -> None:
            for line in process.stdout or ():
                meter.add(line)
                if meter.is_reading:
                    spoken.set()
            spoken.set()

        (reader := threading.Thread(target=read, daemon=True)).start()
        spoken.wait(_FIRST_LINE_SECONDS)
        if not meter.is_reading:
            meter.fault = "tegrastats named no known power rail; it may need sudo"
        try:
            yield meter
        finally:
            process.kill()
            reader.join()
