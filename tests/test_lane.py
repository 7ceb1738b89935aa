import errno
import threading

import pytest

from edgerun.errors import Fault
from edgerun.sinks.base import Sink
from edgerun.sinks.lane import Lane
from tests.loop.live import eventually


class Numbered(int):
    picture = None


class GatedSink(Sink):
    backlog = 3

    def __init__(self, refuses=()):
        self.gate, self.entered, self.written, self.refuses = threading.Event(), False, [], refuses

    def open(self, real_time):
        pass

    def write(self, result):
        self.entered = True
        self.gate.wait()
        if result in self.refuses:
            raise OSError(errno.ENOSPC, "No space left on device")
        self.written.append(result)

    def close(self):
        pass


def open_lane(sink, real_time):
    lane = Lane("x", sink, lambda: pytest.fail("the loop was stopped"), lambda: False)
    lane.open(real_time)
    return lane


def test_in_real_time_a_blocked_sink_loses_the_oldest_and_blocks_nobody():
    sink = GatedSink()
    lane = open_lane(sink, real_time=True)
    lane.put(Numbered(0))
    eventually(lambda: sink.entered)
    for number in range(1, 10):
        lane.put(Numbered(number))
    sink.gate.set()
    lane.close()
    assert (sink.written, lane.dropped) == ([0, 7, 8, 9], 6)


def test_otherwise_the_loop_waits_and_nothing_is_lost():
    sink = GatedSink()
    lane = open_lane(sink, real_time=False)
    threading.Timer(0.05, sink.gate.set).start()
    for number in range(500):
        lane.put(Numbered(number))
    lane.close()
    assert sink.written == list(range(500))


def test_in_real_time_a_full_disk_is_told_once_and_writing_resumes(caplog):
    sink = GatedSink(refuses=(0, 1))
    sink.gate.set()
    lane = open_lane(sink, real_time=True)
    for number in range(3):
        lane.put(Numbered(number))
    with pytest.raises(Fault, match="No space left"):
        lane.close()
    assert sink.written == [2]
    assert caplog.text.count("No space left") == 1
