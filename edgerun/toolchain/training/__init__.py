"""The one trainer. A network joins it through a `Recipe`; see `recipes`."""

from __future__ import annotations

import importlib
import importlib.util
from typing import TYPE_CHECKING

from edgerun import schema
from edgerun.errors import UserError
from edgerun.toolchain.networks.description import STRIDES

if TYPE_CHECKING:
    from edgerun.toolchain.training.recipe import Recipe

OWN_DATA = {"road-sim": "road_sim"}  # networks that make their own data, and their modules in `recipes`
ON_EVENTS = ("yolov1", "asynet", "road-events")
# Each with its options' defaults, where those are not the paper's.
ON_CUBES: dict[str, dict[str, float]] = {
    "hsi-unet": {},
    "road-spectra": {"depth": 3, "width": 8, "learning_rate": 3e-3},
}
ON_PAIRS = ("pcnet",)
NETWORKS = (*STRIDES, *OWN_DATA, *ON_EVENTS, *ON_CUBES, *ON_PAIRS)
_LIBRARIES = ("torch", "safetensors", "huggingface_hub", "transformers")


def require_trainable(network: str) -> None:
    if network not in NETWORKS:
        raise UserError(f"There is no network named {network!r}. {schema.suggest(network, NETWORKS)}")
    for library in _LIBRARIES:
        if importlib.util.find_spec(library) is None:
            raise UserError(
                f"Training needs {library}. Install the train extra: pip install 'edgerun[train]'"
            )


def load_recipe(network: str) -> Recipe:
    require_trainable(network)
    return importlib.import_module(f"{__name__}.recipes.{OWN_DATA[network]}").RECIPE
