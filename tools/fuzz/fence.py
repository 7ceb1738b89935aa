"""Puts every NumPy array against a guard page, so that a kernel which steps one byte outside is killed."""

from __future__ import annotations

import ctypes
import subprocess
from pathlib import Path

from numpy._core import _multiarray_umath

from edgerun.kernels.library import _library as load_kernels

_SET_HANDLER = 304  # PyDataMem_SetHandler, in NumPy's table of C functions
_CAPSULE_NAME = b"mem_handler"


def raise_fence(scratch: Path) -> ctypes.c_int:
    """For this thread, from now on. Gives a switch: blocks start at a guard if it is 1, else end at one."""
    library, source = scratch / "fence.so", Path(__file__).with_name("fence.c")
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", library, source], check=True)
    fence, python = ctypes.CDLL(str(library)), ctypes.pythonapi
    python.PyCapsule_GetPointer.restype = ctypes.POINTER(ctypes.c_void_p)
    python.PyCapsule_New.restype = ctypes.py_object
    functions = python.PyCapsule_GetPointer(ctypes.py_object(_multiarray_umath._ARRAY_API), None)
    set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(functions[_SET_HANDLER])
    set_handler(python.PyCapsule_New(fence.fence_numpy_handler, _CAPSULE_NAME, None))
    kernels = load_kernels()
    kernels.halide_set_num_threads(1)  # the allocator has no lock
    kernels.halide_set_custom_malloc(fence.fence_halide_malloc)
    kernels.halide_set_custom_free(fence.fence_free)
    return ctypes.c_int.in_dll(fence, "fence_is_before")
