"""Lays out a bundle and packs it."""

from __future__ import annotations

import hashlib
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from tools.bundle import wheels
from tools.bundle.targets import Target

FORMAT = 1
PAYLOAD = Path(__file__).with_name("payload")
SYSTEMD, CONFIGS = wheels.ROOT / "systemd", wheels.ROOT / "configs"

_EXAMPLE = """\
# Copy this to front.toml, and put the model's package in a folder beside it.
board = "{board}"

[[pipeline]]
name = "front"
source = "/dev/video0"
model = "/etc/edgerun/{example_model}"
out = "/var/lib/edgerun/front.jsonl"
"""


def build_bundle(target: Target, out: Path) -> Path:
    """Write the tarball into `out`, whole or not at all."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        folder = Path(scratch, "bundle").resolve()
        shutil.copytree(PAYLOAD, folder, ignore=shutil.ignore_patterns("__pycache__"))
        version = wheels.build_edgerun(target, folder / "wheels").name.split("-")[1]
        wheels.add_dependencies(target, folder / "wheels")
        wheels.add_spares(target, folder / "spare")
        _add_systemd_files(target, folder / "systemd/etc")
        _add_examples(target, folder)
        _describe(target, version, folder)
        _write_checksums(folder)
        name = f"edgerun-{version}-{target.board}"
        packed = Path(scratch, f"{name}.tar.gz")
        with tarfile.open(packed, "w:gz", format=tarfile.GNU_FORMAT) as archive:
            archive.add(folder, name, filter=_impersonal)
        return packed.replace(out / packed.name)


def _add_systemd_files(target: Target, etc: Path) -> None:
    units = ("edgerun@.service", "edgerun-modules.service", *target.units)
    places = {
        **{unit: f"systemd/system/{unit}" for unit in units},
        f"{target.board}/board.conf": "systemd/system/edgerun@.service.d/board.conf",
        "70-edgerun.rules": "udev/rules.d/70-edgerun.rules",
        "edgerun.sysusers": "sysusers.d/edgerun.conf",
    }
    for name, place in places.items():
        (etc / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(SYSTEMD / name, etc / place)


def _add_examples(target: Target, folder: Path) -> None:
    (folder / "front.toml.example").write_text(_EXAMPLE.format(**target._asdict()))
    for config in CONFIGS.glob(f"{target.board}-*.toml"):
        shutil.copyfile(config, folder / f"{config.name.removeprefix(f'{target.board}-')}.example")


def _describe(target: Target, version: str, folder: Path) -> None:
    about = {"format": FORMAT, "version": version, "board": target.board}
    about.update(machine=target.machine, glibc=target.glibc)
    (folder / "bundle.json").write_text(json.dumps(about) + "\n")
    (folder / "pythons").write_text("".join(f"{python}\n" for python in target.pythons))


def _write_checksums(folder: Path) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    lines = [
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(folder)}\n" for path in files
    ]
    (folder / "SHA256SUMS").write_text("".join(lines))


def _impersonal(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """No trace of the builder's user or umask, and no date in the future of a board with no clock."""
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = "root"
    member.mode = 0o755 if member.isdir() or member.name.endswith("/install.sh") else 0o644
    return member
