"""Which of the kernel library's instructions an ARM program runs: qemu's trace, and the disassembly."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

Code = Mapping[int, tuple[int, str]]  # each instruction's word and text, by its offset in the library

# The library is loaded first, so it has the same address whether or not a module is run after it.
_LOAD_THEN_RUN = """
import ctypes, os, runpy, sys
print(ctypes.cast(ctypes.CDLL(os.environ["KERNELS"]).edgerun_level, ctypes.c_void_p).value)
if "QEMU_LOG" in os.environ:
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""
_LINE = re.compile(r"^ *([0-9a-f]+):\t([0-9a-f]{8}) \t(.*)$", re.MULTILINE)
_BRANCH = re.compile(
    r"(b|bl|bx|blx)(eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?\s|b\.|bl?r\s|[ct]bn?z|ret|.*\bpc}"
)


def blocks_entered(
    python: Path, library: Path, arguments: Sequence[object], cwd: Path, environment: Mapping[str, str]
) -> Iterator[int]:
    """Run a module under qemu, and give the offset of each block of the library that it enters, in order."""
    command, log = [python, "-c", _LOAD_THEN_RUN, *arguments], cwd / "trace.log"
    environment = {**environment, "KERNELS": str(library), "PYTHONHASHSEED": "0"}
    address = int(_output(command, cwd=cwd, env=environment))
    offsets = symbols(library)
    base = address - offsets["edgerun_level"]
    environment.update(QEMU_LOG="exec,nochain", QEMU_LOG_FILENAME=str(log))
    environment.update(QEMU_DFILTER=f"{base:#x}+{max(offsets.values()):#x}")
    if int(_output(command, cwd=cwd, env=environment)) != address:
        raise RuntimeError("The library was loaded at another address for the trace.")
    with log.open() as lines:
        yield from (int(line.split("/")[1], 16) - base for line in lines if line.startswith("Trace"))
    log.unlink()


def disassembly(objdump: str, library: Path) -> Code:
    listing = _output([objdump, "-d", library])
    return {int(at, 16): (int(word, 16), text) for at, word, text in _LINE.findall(listing)}


def block_at(code: Code, start: int) -> list[tuple[int, str]]:
    """qemu ends a block at a branch, at a page's end, or after 512 instructions."""
    last = start
    while not (_BRANCH.match(code[last][1]) or (last + 4) % 4096 == 0 or last - start == 511 * 4):
        last += 4
    return [code[address] for address in range(start, last + 4, 4)]


def symbols(library: Path) -> dict[str, int]:
    lines = _output(["nm", "--dynamic", "--defined-only", library]).splitlines()
    return {name: int(address, 16) for address, _, name in map(str.split, lines)}


def kernel_spans(offsets: Mapping[str, int]) -> dict[str, range]:
    """A kernel's object holds its parallel parts, its function, and then that function's wrapper."""
    spans = {}
    for name in re.findall(r"edgerun_(\w+)_0_argv", " ".join(offsets)):
        own = [offset for symbol, offset in offsets.items() if symbol.startswith(f"edgerun_{name}_0")]
        spans[name] = range(min(own), offsets[f"edgerun_{name}_0_argv"])
    return spans


def _output(command: Sequence[object], **options: object) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout
