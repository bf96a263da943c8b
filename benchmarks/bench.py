"""What the benchmarks share: their size, their peers, and how a process is measured."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile, mkdtemp
from typing import Any, NamedTuple

import psutil

from tests.support.broker import Broker
from tests.support.services import CACHE

PEERS = Path(__file__).with_name("peers")
MB = 1e6


class Result(NamedTuple):
    work: str
    measured: str
    target: str = ""
    holds: bool | None = None


class Run(NamedTuple):
    printed: bytes
    seconds: float
    cpu_seconds: float
    peak_mb: float

    @property
    def output(self) -> Any:
        return json.loads(self.printed)


@dataclass(frozen=True)
class Bench:
    scale: float
    with_peers: bool
    broker: Broker
    scratch: Path

    def size(self, full: int) -> int:
        return max(round(full * self.scale), 100)

    def directory(self) -> Path:
        return Path(mkdtemp(dir=self.scratch))

    def peer(self, script: str, *arguments: object) -> Run:
        return run([_peers_python(), PEERS / script, *arguments], cwd=self.directory())


def run(command: Sequence[object], cwd: Path | None = None) -> Run:
    """A whole process. Status 1 is how an audit says that it found something."""
    with TemporaryFile() as output:
        start, peak = time.perf_counter(), 0.0
        before = _cpu_of_children()
        process = subprocess.Popen([str(each) for each in command], stdout=output, cwd=cwd)
        while process.poll() is None:
            peak = max(peak, peak_mb(process.pid))
            time.sleep(0.01)
        seconds = time.perf_counter() - start
        output.seek(0)
        if process.returncode > 1 or not (printed := output.read()):
            raise SystemExit(f"{command} failed.")
        return Run(printed, seconds, _cpu_of_children() - before, peak)


def _cpu_of_children() -> float:
    """Of those that have ended."""
    times = os.times()
    return times.children_user + times.children_system


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def peak_mb(pid: int) -> float:
    """The most resident memory that a process has had; 0 once it has ended."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / MB if found else 0


def _peers_python() -> Path:
    home = CACHE / "peers"
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        install = ["install", "--quiet", "--requirement", PEERS / "requirements.txt"]
        subprocess.run([home / "bin/pip", *install], check=True)
        (home / "installed").touch()
    return home / "bin/python"


def median_and_range(ratios: Sequence[float]) -> str:
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
