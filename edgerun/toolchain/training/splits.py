"""Which images a run learns from, and which it is scored on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgerun.errors import UserError
from edgerun.toolchain.datasets import Dataset, SegmentationSet, list_splits, open_dataset

PAPER_HOLD_OUT = 0.3


class Division(NamedTuple):
    training: SegmentationSet
    held_out: SegmentationSet | None


def divide(
    folder: Path, splits: str | None, hold_out: float | None, folds: int | None, seed: int
) -> list[Division]:
    """One division for each fold. `splits` names those to learn from, with commas between."""
    published = list_splits(folder)
    names = splits.split(",") if splits else ["train" if "train" in published else None]
    parts = [_open(folder, name) for name in names]
    whole = parts[0]
    for part in parts:
        require_labels(part, whole.labels)
    pairs = list(dict.fromkeys(pair for part in parts for pair in zip(part.images, part.label_files)))
    if len(parts) > 1:
        whole = SegmentationSet(pairs, whole.classes)
    if not folds and hold_out is None and "val" in published:
        held_out = _open(folder, "val")
        require_labels(held_out, whole.labels)
        if set(held_out.images).isdisjoint(whole.images):
            return [Division(whole, held_out)]
    if hold_out == 0:
        return [Division(whole, None)]

    order = np.random.default_rng(seed).permutation(len(pairs))
    share = hold_out or PAPER_HOLD_OUT
    groups = np.array_split(order, folds) if folds else [order[: round(share * len(order))]]
    if not all(0 < len(group) < len(order) for group in groups):
        raise UserError(
            f"{folder} has too few images ({len(order)}) to divide that way. Add some, or give --hold-out 0."
        )

    def subset(chosen: np.ndarray) -> SegmentationSet:
        return SegmentationSet([pairs[index] for index in sorted(chosen)], whole.classes)

    return [Division(subset(np.setdiff1d(order, group)), subset(group)) for group in groups]


def open_for_training(folder: Path, split: str | None) -> Dataset:
    """The split named, or else `train` where the folder has one."""
    return open_dataset(folder, split or ("train" if "train" in list_splits(folder) else None))


def require_labels(dataset: SegmentationSet, labels: Sequence[str]) -> None:
    if tuple(dataset.labels) != tuple(labels):
        raise UserError(
            f"{dataset.label_files[0].parent} has the classes {', '.join(dataset.labels)}, not "
            f"{', '.join(labels)}. Give every split one classes.txt that names the network's classes."
        )


def _open(folder: Path, split: str | None) -> SegmentationSet:
    dataset = open_dataset(folder, split)
    if not isinstance(dataset, SegmentationSet):
        raise UserError(f"{folder} holds boxes, and this network learns masks. Give a set of label images.")
    return dataset
