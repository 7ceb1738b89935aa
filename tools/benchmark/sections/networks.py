"""The segmentation networks in ONNX Runtime, with random weights: what they cost, not how well they see."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from edgerun.toolchain.networks.description import STRIDES, Description
from tools.benchmark.harness import Row, Settings, against_best_peer, race
from tools.benchmark.onnx_timing import inference, time_and_memory

RELLIS_SIZE, RELLIS_CLASSES = (1920, 1200), 19
CAMVID_SIZE, CAMVID_CLASSES = (480, 360), 11
TIMES_ESPNET = 3.0


def _export(name: str, classes: int, size: tuple[int, int], path: Path) -> int:
    """Gives the number of parameters."""
    import torch  # here, so that the process whose memory is measured never holds it

    from edgerun.toolchain.training.export import export_onnx

    network = Description(name, tuple(map(str, range(classes))), size).build()
    for tensor in network.parameters():
        tensor.data += 0.01 * torch.rand_like(tensor)  # the exporter would store equal tensors only once
    with torch.no_grad():
        path.write_bytes(export_onnx(network, size, ["classes"]))
    return sum(tensor.numel() for tensor in network.parameters())


def run(settings: Settings) -> Iterator[Row]:
    if settings.data is None:
        raise SystemExit("This section needs the real models: give --data or set EDGERUN_TEST_DATA.")
    path = settings.scratch / "network.onnx"
    _export("efficientvit-b0", CAMVID_CLASSES, CAMVID_SIZE, path)
    models = {"ours": path, "ESPNet": settings.data / "models/espnet/espnet_camvid.onnx"}
    for threads in settings.threads:
        contenders = {name: inference(model, CAMVID_SIZE, threads) for name, model in models.items()}
        case = f"efficientvit-b0, 480x360, {threads} threads"
        yield against_best_peer(case, race(contenders, settings.seconds), TIMES_ESPNET)

    threads = max(settings.threads)
    for name in STRIDES:
        yield Row(f"{name}, parameters", _export(name, RELLIS_CLASSES, RELLIS_SIZE, path) / 1e6, "M")
        yield Row(f"{name}, ONNX file", path.stat().st_size / 1e6, "MB")
        time_ms, memory_mb = time_and_memory(path, RELLIS_SIZE, threads)
        yield Row(f"{name}, 1920x1200, {threads} threads", time_ms / 1e3, "s")
        yield Row(f"{name}, 1920x1200, memory", memory_mb / 1e3, "GB")
