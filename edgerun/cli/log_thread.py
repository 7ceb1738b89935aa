"""Writes the log from a thread, since standard error can block: a stalled disk, a full pipe, Ctrl-S."""

from __future__ import annotations

import contextlib
import logging
import queue
import threading
from typing import Iterator, Sequence

MAX_WAITING_LINES = 1000  # later ones are lost


class _Relay(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.waiting: queue.SimpleQueue[logging.LogRecord | None] = queue.SimpleQueue()

    def emit(self, record: logging.LogRecord) -> None:
        if self.waiting.qsize() < MAX_WAITING_LINES:
            self.waiting.put(record)

    def pass_on(self, handlers: Sequence[logging.Handler]) -> None:
        for record in iter(self.waiting.get, None):
            for handler in handlers:
                handler.handle(record)


@contextlib.contextmanager
def logging_from_a_thread() -> Iterator[None]:
    log, relay = logging.getLogger("edgerun"), _Relay()
    handlers, log.handlers = log.handlers, [relay]
    thread = threading.Thread(target=relay.pass_on, args=(handlers,), name="edgerun-log", daemon=True)
    thread.start()
    try:
        yield
    finally:
        log.handlers = handlers
        relay.waiting.put(None)
        thread.join()
