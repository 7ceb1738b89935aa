"""Prices a trace with llvm-mca's model of the Cortex-A53."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Collection, Sequence

from tools.cycles.tracing import Code, block_at

Step = tuple[int, int]  # a block, and the one that ran next


def cycles_added(code: Code, steps: Collection[Step]) -> dict[Step, int]:
    """What each step's second block adds to its first, whose last results it may have to wait for."""
    runs = [*steps, *{(first,) for first, _ in steps}]
    regions = [[text for start in run for _, text in block_at(code, start)] for run in runs]
    totals = dict(zip(runs, total_cycles(regions), strict=True))
    return {step: totals[step] - totals[step[:1]] for step in steps}


def total_cycles(regions: Sequence[Sequence[str]]) -> list[int]:
    """For each run of objdump's instructions, from an empty pipeline."""
    source = "".join("\n".join(["# LLVM-MCA-BEGIN", *each, "# LLVM-MCA-END\n"]) for each in regions)
    source = re.sub(r"[0-9a-f]+ <.*", "anywhere", source)
    source = re.sub(r"^bl(r?)\t", r"b\1\t", source, flags=re.MULTILINE)  # llvm-mca guesses 100 for a call
    options = "-mtriple=aarch64 -mcpu=cortex-a53 -iterations=1 -instruction-info=0 -resource-pressure=0"
    done = subprocess.run(["llvm-mca", *options.split()], input=source, capture_output=True, text=True)
    if done.returncode or "error:" in done.stderr:  # it skips what it cannot read
        raise RuntimeError(f"llvm-mca failed: {done.stderr[:2000]}")
    return [int(count) for count in re.findall(r"Total Cycles: +(\d+)", done.stdout)]
