"""Each command's time from start to end on a small job, which is mostly its start-up."""

from __future__ import annotations

from collections.abc import Iterator

from edgerun.cli import COMMANDS
from tools.benchmark import workloads
from tools.benchmark.harness import Row, Settings
from tools.benchmark.whole_command import cost_of

AT_ONCE_S = 0.2


def run(settings: Settings) -> Iterator[Row]:
    model, data, folder = workloads.detector(settings), settings.data, settings.scratch / "commands"
    folder.mkdir()
    helps = {name: cost_of(folder, name, "--help").wall_s for name in COMMANDS}
    yield Row("--help", cost_of(folder, "--help").wall_s, "s", at_most=AT_ONCE_S)
    yield Row(f"{max(helps, key=helps.get)} --help, the slowest", max(helps.values()), "s", at_most=AT_ONCE_S)
    photo, kitti = data / "photos/jockey.jpg", data / "detection/kitti"
    frame, references = workloads.mosaic_files(settings, 8)
    mosaic = frame, *(f"--set=source.{key}={value}" for key, value in {"mosaic": 5, **references}.items())
    events = data / "events/recordings/driving_evt3.raw", "--set=source.size=[1280,720]"
    pair = [data / f"stereo/kitti2015/{view}/000001_10.jpg" for view in ("image_2", "image_3")]
    jobs = {
        "models": ("models",),
        "run, a photo": ("run", photo, "--model", model),
        "run, a mosaic": ("run", *mosaic, "--model=road-spectra"),
        "run, events": ("run", *events, "--model=road-events", "--frames=1"),
        "run, a stereo pair": ("run", *pair),
        "run, the simulator": ("run", "--frames=1"),
        "run, 30 photos to MCAP": ("run", kitti / "image_2", "--model", model, "--out=a.mcap"),
        "doctor": ("doctor", photo, "--model", model),
        "bench, 0.2 s": ("bench", "sim:road", "--seconds=0.2", "--json"),
        "compare, two results": ("compare", "bench, 0.2 s.json", "bench, 0.2 s.json", "--report=x.html"),
        "compare, two recordings": ("compare", "a.mcap", "a.mcap"),
        "convert, a photo to a tensor": ("convert", photo, "x.npy", "--model", model),
        "convert, a mosaic to a cube": ("convert", frame, "x.npy", *mosaic[1:]),
        "convert, events": ("convert", events[0], "x.npy"),
        "convert, a stereo pair": ("convert", *pair, "x.npy"),
        "eval, 30 photos": ("eval", "--model", model, "--data", kitti),
    }
    for name, words in jobs.items():
        cost = cost_of(folder, *words, printed=f"{name}.json")
        yield Row(f"{name} ({cost.peak_mb:.0f} MB)", cost.wall_s, "s", "its CPU time", cost.cpu_s)
