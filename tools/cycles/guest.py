"""Runs pickled jobs under qemu, with the library that is being traced."""

import os
import pickle
import sys
from pathlib import Path

from edgerun.kernels import library


def mark() -> None:
    """No kernel calls `edgerun_level`, so in the trace it shows where a job starts or ends."""
    library._level.__wrapped__()


if __name__ == "__main__":
    library._PATH = Path(os.environ["KERNELS"])
    library.set_threads(1)
    library._level()
    for make, arguments, warm_up in pickle.loads(Path(sys.argv[1]).read_bytes()):
        job = make()
        if warm_up:
            job(*arguments)
        mark()
        job(*arguments)
        mark()
