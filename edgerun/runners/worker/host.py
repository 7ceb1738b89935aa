"""The worker process: loads the runners, then runs what the daemon asks until it hangs up."""

from __future__ import annotations

import fcntl
import logging
import os
import pickle
import select
import signal
import socket
import sys
import time
from typing import Sequence

from edgerun.errors import Fault, UserError
from edgerun.package import require_unchanged
from edgerun.runners.base import Runner
from edgerun.runners.worker.protocol import (
    Loaded,
    ModelTensors,
    Notice,
    Orders,
    Refused,
    Slot,
    map_slots,
    runner_module,
)

_MAX_MESSAGE_CHARACTERS = 4000


class _DaemonLog(logging.Handler):
    def __init__(self, channel: socket.socket) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        self._channel.send(
            pickle.dumps(Notice(record.levelno, record.getMessage()[:_MAX_MESSAGE_CHARACTERS]))
        )


def _die_with_daemon(lifeline_fd: int) -> None:
    """Have the kernel kill us when the daemon's end of the pipe closes, even while we hang in a driver."""
    fcntl.fcntl(lifeline_fd, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline_fd, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline_fd, fcntl.F_SETFL, os.O_ASYNC)
    already_closed = select.poll()
    already_closed.register(lifeline_fd)
    if already_closed.poll(0):
        sys.exit()


def _serve(channel: socket.socket, runners: Sequence[Runner], slots: Sequence[Sequence[Slot]]) -> None:
    for model, slot in iter(lambda: channel.recv(2), b""):
        problem = ""
        started_ns = time.monotonic_ns()
        try:
            runners[model].run(*slots[model][slot])
        except (Fault, UserError) as error:
            problem = str(error)[:_MAX_MESSAGE_CHARACTERS]
        channel.send(pickle.dumps((started_ns, time.monotonic_ns(), problem)))


def main() -> None:
    os.setpgid(0, 0)  # Ctrl-C is for the daemon, which then stops us
    orders: Orders = pickle.load(sys.stdin.buffer)
    _die_with_daemon(orders.lifeline_fd)
    for fd in (orders.channel_fd, orders.memory_fd, orders.lifeline_fd):
        os.set_inheritable(fd, False)
    channel = socket.socket(fileno=orders.channel_fd)
    log = logging.getLogger("edgerun")
    log.handlers, log.propagate = [_DaemonLog(channel)], False
    log.setLevel(logging.INFO)
    runners: list[Runner] = []
    try:
        for package in orders.packages:
            module = runner_module(orders.settings.kind_for(package.manifest))
            runners.append(module.open_runner(package, orders.settings))
            require_unchanged(package)
        models = [ModelTensors(tuple(each.inputs), tuple(each.outputs), each.precision) for each in runners]
        slots = map_slots(orders.memory_fd, models)
        channel.send(pickle.dumps(Loaded(models)))
        _serve(channel, runners, slots)
    except (UserError, Fault) as error:
        channel.send(pickle.dumps(Refused(str(error)[:_MAX_MESSAGE_CHARACTERS])))
    finally:
        for runner in runners:
            runner.close()
    os._exit(0)  # vendor libraries can hang or abort in their exit handlers
