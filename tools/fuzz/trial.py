"""Runs a target on one input, and tells a fault from a refusal."""

from __future__ import annotations

import logging
import resource
import signal
import traceback
import warnings
import zlib
from pathlib import Path
from typing import NoReturn

import psutil

import edgerun
from edgerun.errors import Fault, UserError
from tools.fuzz.fence import raise_fence
from tools.fuzz.targets import Target

MAX_CPU_S = 3  # for inputs of kilobytes
MAX_MORE_BYTES = 3 << 30  # of addresses; a frame of the largest size takes a third of it
_PRODUCT = str(Path(edgerun.__file__).parent)


class Hang(BaseException):
    pass


def _hang(*_: object) -> NoReturn:
    raise Hang(f"over {MAX_CPU_S} s of CPU")


class Trials:
    """Making one changes the whole process: its allocator, memory limit and log."""

    def __init__(self, scratch: Path, out: Path) -> None:
        self._out = out
        self.faults: dict[Path, int] = {}  # the shortest input of each kind and place, and its length
        self._scratch, self._fence_is_before = scratch, raise_fence(scratch)
        self.accepted = 0
        logging.disable()
        warnings.simplefilter("ignore")
        signal.signal(signal.SIGPROF, _hang)
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MAX_MORE_BYTES, -1))

    def run(self, target: Target, data: bytes) -> None:
        folder = self._scratch / target.name
        folder.mkdir(exist_ok=True)
        self._fence_is_before.value = zlib.crc32(data) % 3 == 0
        try:
            signal.setitimer(signal.ITIMER_PROF, MAX_CPU_S)
            target.run(data, folder)
            self.accepted += 1
        except (Exception, Hang) as error:
            is_refusal = isinstance(error, UserError | Fault) and "kernel failed" not in str(error)
            if not is_refusal:
                self._keep(self._out / "faults" / target.name / _place(error), data)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    def _keep(self, path: Path, data: bytes) -> None:
        if path not in self.faults:
            print(f"{path}\n{traceback.format_exc(-3, chain=False)[-1500:]}", flush=True)
        if path not in self.faults or len(data) < self.faults[path]:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.faults[path] = path.write_bytes(data)


def _place(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    last = next((frame for frame in reversed(frames) if frame.filename.startswith(_PRODUCT)), frames[-1])
    return f"{type(error).__name__}-{Path(last.filename).stem}-{last.name.strip('<>_')}"
