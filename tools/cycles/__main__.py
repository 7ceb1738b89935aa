"""Estimates the kernels' cycles on one Cortex-A53 core, from a trace under qemu and llvm-mca's model."""

from __future__ import annotations

import argparse
import collections
import io
import itertools
import os
import pickle
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tools.arm_root import ARCHITECTURES, arm_python, missing_tools
from tools.cycles import guest, model, tracing
from tools.cycles.cases import GROUPS, Case
from tools.kernels.build import ROOT, Platform, build

CLOCK_HZ = 1.333e9
OBJDUMP = f"{ARCHITECTURES['arm64'].triplet}-objdump"
_LEAST_SHARE = 0.03  # of a case, for a kernel or a block to be named


class _Pickler(pickle.Pickler):
    """For the NumPy under qemu, which may be too old to read this one's pickles."""

    def reducer_override(self, value: object) -> object:
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype, bytearray(value.tobytes()))
        return (type(value.item()), (value.item(),)) if isinstance(value, np.generic) else NotImplemented


def steps_taken(cases: Sequence[Case], library: Path) -> list[collections.Counter[model.Step]]:
    """For each case, how often each block followed each other."""
    pickled, jobs = io.BytesIO(), library.with_name("jobs.pickle")
    _Pickler(pickled).dump([(case.make, case.arguments, case.warm_up) for case in cases])
    jobs.write_bytes(pickled.getvalue())
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    trace = tracing.blocks_entered(
        arm_python("arm64"), library, [guest.__name__, jobs], jobs.parent, environment
    )
    mark = tracing.symbols(library)["edgerun_level"]
    parts = [collections.Counter()]
    for step in itertools.pairwise(trace):
        if step[1] == mark:
            parts.append(collections.Counter())
        else:
            parts[-1][step] += 1
    return parts[-2 * len(cases) :: 2]  # the others are from making each job


def report(
    case: Case, steps: Mapping[model.Step, int], code: tracing.Code, spans: Mapping[str, range]
) -> str:
    added, by_kernel, instructions = model.cycles_added(code, steps), collections.Counter(), 0
    for step, count in steps.items():
        kernel = next((name for name, span in spans.items() if step[1] in span), "runtime")
        by_kernel[kernel] += count * added[step]
        instructions += count * len(tracing.block_at(code, step[1]))
    cycles = by_kernel.total()
    shares = [
        f"{name} {own / cycles:.0%}" for name, own in by_kernel.most_common() if own > _LEAST_SHARE * cycles
    ]
    return (
        f"{case.name:<52}{cycles / CLOCK_HZ * 1e3:>7.2f}{instructions / case.count:>14.1f}"
        f"{cycles / case.count:>9.1f} a {case.unit:<13}{', '.join(shares)}"
    )


def hot_blocks(steps: Mapping[model.Step, int], code: tracing.Code) -> str:
    by_block, runs, lines = collections.Counter(), collections.Counter(), []
    for step, cycles in model.cycles_added(code, steps).items():
        by_block[step[1]] += steps[step] * cycles
        runs[step[1]] += steps[step]
    for start, cycles in by_block.most_common():
        if (share := cycles / by_block.total()) > _LEAST_SHARE:
            block = [f"    {text}" for _, text in tracing.block_at(code, start)]
            each = f"{len(block)} instructions and {cycles / runs[start]:.0f} cycles"
            lines += [f"  {share:.0%} at {start:#x}: {runs[start]:,} runs of {each}", *block]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.cycles", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; default: all")
    parser.add_argument("--blocks", action="store_true", help="list each case's hottest blocks too")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no group {', '.join(unknown)}; choose among {', '.join(GROUPS)}")
    if missing := missing_tools("arm64") + [tool for tool in (OBJDUMP, "llvm-mca") if not shutil.which(tool)]:
        parser.error(f"{', '.join(missing)} missing; run .ci/install.d/bundles.sh, and install Debian's llvm")
    cases = [case for group in options.groups or GROUPS for case in GROUPS[group]()]
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "kernels.so")
        build(library, Platform("aarch64", "2.27"))
        code, spans = tracing.disassembly(OBJDUMP, library), tracing.kernel_spans(tracing.symbols(library))
        traces = steps_taken(cases, library)
    print(f"Estimates for one core at {CLOCK_HZ / 1e9} GHz. They leave out Python, and waits for memory.")
    print(f"{'':<52}{'ms':>7}{'instructions':>14}{'cycles':>9}")
    for case, steps in zip(cases, traces, strict=True):
        print(report(case, steps, code, spans))
        if options.blocks:
            print(hot_blocks(steps, code))


if __name__ == "__main__":
    main()
