"""Makes model packages from ONNX, Darknet and vendors' files, and from the catalogue's downloads."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["Request", "fetch_model", "import_model", "write_package"]

_MODULES = {"fetch_model": "fetching", "write_package": "onnx_package"}

if TYPE_CHECKING:
    from edgerun.toolchain.importing.fetching import fetch_model
    from edgerun.toolchain.importing.importer import Request, import_model
    from edgerun.toolchain.importing.onnx_package import write_package


def __getattr__(name: str) -> Any:
    """These need onnx, which takes most of a second to import. Reading labels or frames does not."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'importer')}"), name)
