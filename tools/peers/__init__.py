"""Real programs on the far side of the outputs, on loopback, for the tests and the benchmark."""

from __future__ import annotations

import shutil
import socket
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parents[2] / "build/peers"
CHROMIUM = "chromium-headless-shell"


def missing() -> str | None:
    complete = PROGRAMS.is_dir() and shutil.which(CHROMIUM)
    return None if complete else "mosquitto, promtool or Chromium is missing: run .ci/install.d/outputs.sh"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
