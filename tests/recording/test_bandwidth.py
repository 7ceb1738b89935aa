import pytest

from edgerun.sinks.bandwidth import MIN_QUALITY, Bandwidth


@pytest.mark.parametrize(
    ("bytes_per_s", "is_jpeg", "frames_a_second"), [(1e6, True, 30), (1e5, True, 10), (1e6, False, 10)]
)
def test_frames_fill_a_bandwidth_and_never_pass_it(bytes_per_s, is_jpeg, frames_a_second):
    bandwidth, sizes = Bandwidth(bytes_per_s, 0), []
    for tick in range(300):
        if bandwidth.takes_frame(tick / 30):
            again = True
            while again:
                size = 9000 * 2 ** ((bandwidth.quality - MIN_QUALITY) / 20) if is_jpeg else 90_000
                again = bandwidth.adapt(size, 30, is_jpeg)
            bandwidth.note_sent(size, tick / 30)
            sizes.append(size)
    assert 0.85 < sum(sizes) / 10 / bytes_per_s <= 1
    assert len(sizes) == pytest.approx(10 * frames_a_second, abs=2)
