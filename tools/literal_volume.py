"""The paired-channel volume as described, with a 3D convolution for each slice: an oracle and a peer."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgerun.toolchain.networks.pcnet.volumes import PairedChannels


class LiteralVolume(nn.Module):
    def __init__(self, volume: PairedChannels) -> None:
        super().__init__()
        self.slices = volume.slices
        self.filters = nn.Conv3d(1, len(volume.weight), (2, 3, 3), stride=(2, 1, 1), padding=(0, 1, 0))
        self.filters.load_state_dict({"weight": volume.weight[:, None], "bias": volume.bias})

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        # Padded before they are paired, so that a filter at a slice's edge sees each view's own neighbours.
        left, right = functional.pad(left, (1, 1)), functional.pad(right, (1, 1))
        count, channels, height, width = map(int, left.shape)
        slices = []
        for d in range(self.slices):
            pairs = torch.stack([left[..., d:], right[..., : width - d]], 2)
            interleaved = pairs.reshape(count, 1, 2 * channels, height, width - d)
            mean = self.filters(interleaved).relu().mean((1, 2))
            slices.append(functional.pad(PairedChannels.OFFSET + PairedChannels.GAIN * mean, (d, 0)))
        return torch.stack(slices, 1)
