"""A second Zenoh process, with multicast off, that subscribes on loopback and can be stopped and silenced."""

from __future__ import annotations

import json
import pickle
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from tools.cameras.servers import Server


class Heard(NamedTuple):
    key: str
    payload: bytes
    arrived_utc_ns: int


class ZenohPeer(Server):
    """With `keeps` false it only takes the samples, which costs the machine least."""

    def __init__(self, port: int, *keys: str, keeps: bool = True) -> None:
        self._command = [sys.executable, "-m", __name__, str(port), str(int(keeps)), *keys]
        self.heard: list[Heard] = []

    def start(self) -> None:
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
        )
        pickle.load(self._process.stdout)
        threading.Thread(target=self._collect, args=(self._process,), daemon=True).start()

    def stop(self) -> None:
        self._process.kill()
        self._process.stdin.close()
        self._process.wait()

    def payloads(self, key: str) -> list[bytes]:
        return [each.payload for each in self.heard if each.key == key]

    def _collect(self, process: subprocess.Popen) -> None:
        with process.stdout:
            try:
                while True:
                    self.heard.append(Heard(*pickle.load(process.stdout)))
            except (EOFError, pickle.UnpicklingError):
                pass


def _subscribe(port: str, keeps: str, *keys: str) -> None:
    import zenoh

    settings = {
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}, "delay": 0},
        "listen": {"endpoints": []},
        "connect": {
            "endpoints": [f"tcp/127.0.0.1:{port}"],
            "retry": {"period_init_ms": 50, "period_max_ms": 50},
        },
        "transport": {"shared_memory": {"enabled": False}, "link": {"tcp": {"so_rcvbuf": 1 << 17}}},
    }

    def tell(value: object) -> None:
        sys.stdout.buffer.write(pickle.dumps(value))
        sys.stdout.buffer.flush()

    def hear(sample: zenoh.Sample) -> None:
        tell((str(sample.key_expr), sample.payload.to_bytes(), time.time_ns()))

    tell("starting")
    with zenoh.open(zenoh.Config.from_json5(json.dumps(settings))) as session:
        handlers = [
            zenoh.handlers.Callback(hear, indirect=False) if int(keeps) else zenoh.handlers.RingChannel(1)
            for _ in keys
        ]
        subscribers = [session.declare_subscriber(key, handler) for key, handler in zip(keys, handlers)]
        sys.stdin.read()
        del subscribers


if __name__ == "__main__":
    _subscribe(*sys.argv[1:])
