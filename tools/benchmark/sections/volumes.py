"""PCNet's volume in 2D operations against its literal 3D form, and the whole network with each volume."""

from __future__ import annotations

from collections.abc import Iterator

from tools.benchmark.harness import Row, Settings, against_best_peer, race
from tools.benchmark.onnx_timing import inference, time_and_memory

VIEW_SIZE, CHANNELS, SLICES = (1248, 384), 16, 32
TIMES_LITERAL = 3.0


def _against_literal(settings: Settings) -> Iterator[Row]:
    import torch  # here, so that the process whose memory is measured never holds it

    from edgerun.toolchain.networks.pcnet import CELL_PX
    from edgerun.toolchain.networks.pcnet.exporting import PairedChannels2D
    from edgerun.toolchain.networks.pcnet.volumes import PairedChannels
    from edgerun.toolchain.training.export import export_onnx
    from tools.literal_volume import LiteralVolume

    class OnBothViews(torch.nn.Sequential):
        def forward(self, features: torch.Tensor) -> torch.Tensor:
            return self[0](*features.chunk(2, 1))

    volume, size = PairedChannels(CHANNELS, SLICES), (VIEW_SIZE[0] // CELL_PX, VIEW_SIZE[1] // CELL_PX)
    forms = {
        "ours": OnBothViews(PairedChannels2D(volume)),
        "3D, ONNX Runtime": OnBothViews(LiteralVolume(volume)),
    }
    paths = {name: settings.scratch / f"volume-{number}.onnx" for number, name in enumerate(forms)}
    for name, form in forms.items():
        paths[name].write_bytes(export_onnx(form, size, ["volume"], 2 * CHANNELS))
    ours, literal = (inference(path, size, 1)()[0] for path in paths.values())
    yield Row(
        "2D form, largest difference from the 3D form",
        abs(ours - literal).max() * 1e6,
        "millionths",
        at_most=100,
    )
    features, in_torch = torch.randn(1, 2 * CHANNELS, *size[::-1]), torch.no_grad()(forms["3D, ONNX Runtime"])
    for threads in settings.threads:
        torch.set_num_threads(threads)
        contenders = {name: inference(path, size, threads) for name, path in paths.items()}
        times_ms = race({**contenders, "3D, PyTorch": lambda: in_torch(features)}, settings.seconds)
        yield against_best_peer(f"volume in 2D, {threads} threads", times_ms, TIMES_LITERAL)


def _networks(settings: Settings) -> Iterator[Row]:
    from edgerun.toolchain.networks.pcnet import OUTPUTS, PCNet
    from edgerun.toolchain.networks.pcnet.exporting import for_accelerators
    from edgerun.toolchain.networks.pcnet.volumes import VOLUMES
    from edgerun.toolchain.training.export import export_onnx

    path, size, threads = (
        settings.scratch / "pcnet.onnx",
        (VIEW_SIZE[0], 2 * VIEW_SIZE[1]),
        max(settings.threads),
    )
    for volume in VOLUMES:
        path.write_bytes(export_onnx(for_accelerators(PCNet(volume=volume), VIEW_SIZE[1]), size, OUTPUTS))
        time_ms, memory_mb = time_and_memory(path, size, threads)
        yield Row(f"network with the {volume} volume, {threads} threads", time_ms)
        yield Row(f"network with the {volume} volume, memory", memory_mb, "MB")


def run(settings: Settings) -> Iterator[Row]:
    yield from _against_literal(settings)
    yield from _networks(settings)
