"""`edgerun train`: a network's recipe to a model package."""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path
from typing import Any, Callable

from edgerun.errors import UserError

_DATA_OPTIONS = (
    "data",
    "split",
    "recipe",
    "weights",
    "size",
    "crop",
    "learning_rate",
    "class_weights",
    "branch_3x3",
    "hold_out",
    "folds",
)
_CUBE_OPTIONS = ("depth", "width", "repeats", "drives", "study")
_EVENT_OPTIONS = ("dense", "window_ms")
_PAIR_OPTIONS = ("volume", "max_disparity")


def _whole_number(least: int, most: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"give a whole number from {least} to {most}, not {text}")
        return int(text)

    return whole_number


def _size(text: str) -> tuple[int, int]:
    sides = re.fullmatch(r"([0-9]{2,4})x([0-9]{2,4})", text)
    if not sides or not all(64 <= int(side) <= 8192 for side in sides.groups()):
        raise argparse.ArgumentTypeError(f"give WIDTHxHEIGHT, each from 64 to 8192, not {text}")
    return int(sides[1]), int(sides[2])


def _share(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise argparse.ArgumentTypeError(f"give a number from 0 to below 1, not {text}")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "network",
        metavar="NETWORK",
        help="efficientvit-b0, efficientvit-b1, swiftnet, segformer-b0, deeplabv3plus or road-sim; "
        "for events, yolov1, asynet or road-events; for hyperspectral cubes, hsi-unet or road-spectra; "
        "for stereo pairs, pcnet",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="the package; DIR.checkpoint holds progress")
    add("--steps", type=_whole_number(1, 10**8), metavar="N", help="default: the recipe's")
    add("--batch-size", type=_whole_number(1, 512), metavar="N", help="default: the recipe's")
    add("--seed", type=_whole_number(0, 2**32 - 1), default=0, metavar="N", help="default: 0")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="default: CUDA if there is one")
    add("--bfloat16", action="store_true", help="faster on processors that have it, far slower on others")
    add("--threads", type=_whole_number(1, 1024), metavar="N", help="default: one for each core")

    group = parser.add_argument_group("segmentation networks")
    add = group.add_argument
    add("--data", type=Path, metavar="DIR", help="images and their label images, as published")
    add("--split", metavar="A,B", help="the splits to learn from (default: train)")
    add("--recipe", choices=("paper", "quick"), help="default: paper; quick is sized for a CPU")
    add("--weights", metavar="FILE|none", help="to start from (default: ImageNet's, for a ResNet-18)")
    add("--size", type=_size, metavar="WxH", help="the input (default: near the first image's)")
    add("--crop", type=_size, metavar="WxH", help="default: the recipe's")
    add("--learning-rate", type=_share, metavar="R", help="default: the recipe's")
    add("--class-weights", choices=("none", "root", "inverse"), help="default: the recipe's")
    add("--branch-3x3", action="store_true", default=None, help="EfficientViT: a second attention branch")
    add = group.add_mutually_exclusive_group().add_argument
    add("--hold-out", type=_share, metavar="SHARE", help="score on this share (default: val, or else 0.3)")
    add("--folds", type=_whole_number(2, 100), metavar="K", help="cross-validate, into DIR/fold-1 and on")

    add = parser.add_argument_group("event networks (also --data, --split, --size)").add_argument
    add("--dense", action="store_true", default=None, help="default: submanifold")
    add("--window-ms", type=_whole_number(1, 1000), metavar="MS", help="default: the recipe's")

    add = parser.add_argument_group(
        "hyperspectral networks (also --data, --size, --crop, --learning-rate, --folds)"
    ).add_argument
    add(
        "--depth",
        type=_whole_number(1, 6),
        metavar="N",
        help="how often the U-Net halves its grid (default: 4)",
    )
    add("--width", type=_whole_number(2, 256), metavar="N", help="its first block's channels (default: 32)")
    add("--repeats", type=_whole_number(1, 20), metavar="N", help="trainings of each fold (default: 1)")
    add(
        "--drives",
        type=_whole_number(2, 5000),
        metavar="N",
        help="simulated cubes, without --data (default: 240)",
    )
    add("--study", action="store_true", default=None, help="also score it quantised, and Min-Max unclipped")

    add = parser.add_argument_group(
        "stereo (also --data, --split, --hold-out, --size, --crop, --learning-rate, --weights)"
    ).add_argument
    add("--volume", choices=("paired", "correlation", "concatenation"), help="default: paired")
    add(
        "--max-disparity",
        type=_whole_number(32, 512),
        metavar="PX",
        help="at the input's size, a multiple of 16 (default: 128)",
    )


def main(arguments: argparse.Namespace) -> int:
    if sys.version_info < (3, 10):
        raise UserError("Training needs Python 3.10 or later. Train on a workstation, and copy the package.")

    from edgerun.toolchain import training

    training.require_trainable(arguments.network)
    given = {key: getattr(arguments, key) for key in _DATA_OPTIONS if getattr(arguments, key) is not None}
    on_events = {key: getattr(arguments, key) for key in _EVENT_OPTIONS if getattr(arguments, key)}
    on_cubes = {key: getattr(arguments, key) for key in _CUBE_OPTIONS if getattr(arguments, key)}
    on_pairs = {key: getattr(arguments, key) for key in _PAIR_OPTIONS if getattr(arguments, key)}
    if arguments.network in training.ON_PAIRS:
        _train_on_pairs(arguments, {**given, **on_events, **on_cubes, **on_pairs})
    elif on_pairs:
        raise UserError(f"{arguments.network} takes no pairs, so no --volume or --max-disparity. Remove it.")
    elif arguments.network in training.ON_CUBES:
        _train_on_cubes(arguments, {**training.ON_CUBES[arguments.network], **given, **on_events, **on_cubes})
    elif on_cubes:
        raise UserError(f"{arguments.network} takes no cubes, so no --{next(iter(on_cubes))}. Remove it.")
    elif arguments.network in training.ON_EVENTS:
        _train_on_events(arguments, {**given, **on_events})
    elif on_events:
        raise UserError(f"{arguments.network} takes no events, so no --dense or --window-ms. Remove it.")
    elif arguments.network in training.OWN_DATA:
        if given:
            option = next(iter(given)).replace("_", "-")
            raise UserError(f"{arguments.network} learns from the simulator, so it takes no --{option}.")
        _train_on_own_data(arguments)
    elif arguments.data is None:
        raise UserError(f"{arguments.network} learns from labelled images. Give their folder with --data.")
    else:
        _train_on_data_set(arguments, given)
    return 0


def _require_among(network: str, given: dict[str, Any], *options: str) -> None:
    for key in set(given) - set(options):
        raise UserError(f"{network} takes no --{key.replace('_', '-')}. Remove it.")


def _train_on_own_data(arguments: argparse.Namespace) -> None:
    from edgerun.toolchain.training import load_recipe
    from edgerun.toolchain.training.recipe import Plan
    from edgerun.toolchain.training.trainer import Trainer

    recipe = load_recipe(arguments.network)
    steps, batch_size = arguments.steps or recipe.steps, arguments.batch_size or recipe.batch_size
    plan = Plan(arguments.network, arguments.seed, steps, batch_size)
    print(Trainer(recipe, plan, arguments.device, arguments.bfloat16, arguments.threads).train(arguments.out))


def _train_on_events(arguments: argparse.Namespace, given: dict[str, Any]) -> None:
    _require_among(arguments.network, given, "data", "split", "size", *_EVENT_OPTIONS)
    from edgerun.toolchain.training.recipes.events import choose
    from edgerun.toolchain.training.trainer import Trainer

    detector, recipe = choose(arguments.network, **given)
    data = f"{arguments.data.resolve()} {arguments.split or ''}" if arguments.data else "the simulator"
    plan = detector.plan(recipe, arguments.seed, arguments.steps, arguments.batch_size, data)
    print(Trainer(recipe, plan, arguments.device, arguments.bfloat16, arguments.threads).train(arguments.out))


def _train_on_cubes(arguments: argparse.Namespace, given: dict[str, Any]) -> None:
    _require_among(arguments.network, given, "data", "size", "crop", "learning_rate", "folds", *_CUBE_OPTIONS)
    from edgerun.toolchain.training.segmenting import Machine
    from edgerun.toolchain.training.spectral.experiment import SpectralExperiment

    plan = {key: getattr(arguments, key) for key in ("network", "seed", "steps", "batch_size")}
    machine = Machine(arguments.device, arguments.bfloat16, arguments.threads)
    print(SpectralExperiment(**plan, **given).run(arguments.out, machine))


def _train_on_pairs(arguments: argparse.Namespace, given: dict[str, Any]) -> None:
    common = ("data", "split", "hold_out", "size", "crop", "learning_rate", "weights")
    _require_among(arguments.network, given, *common, *_PAIR_OPTIONS)
    from edgerun.toolchain.training.segmenting import Machine
    from edgerun.toolchain.training.stereo.experiment import StereoExperiment

    plan = {
        key: getattr(arguments, key) for key in ("seed", "steps", "batch_size") if getattr(arguments, key)
    }
    machine = Machine(arguments.device, arguments.bfloat16, arguments.threads)
    print(StereoExperiment(**plan, **given).run(arguments.out, machine))


def _train_on_data_set(arguments: argparse.Namespace, given: dict[str, Any]) -> None:
    from edgerun.toolchain.training.experiment import Experiment
    from edgerun.toolchain.training.segmenting import Machine

    experiment = Experiment(
        arguments.network,
        seed=arguments.seed,
        steps=arguments.steps,
        batch_size=arguments.batch_size,
        **given,
    )
    for package in experiment.run(
        arguments.out, Machine(arguments.device, arguments.bfloat16, arguments.threads)
    ):
        print(package)
