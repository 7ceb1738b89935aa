"""The default rate: the source's, or the fastest whole fraction of it that the models sustain."""

from __future__ import annotations

import math
from collections import deque

HISTORY = 16
HEADROOM_TO_KEEP = 1.03
HEADROOM_TO_SPEED_UP = 1.2  # wider, so that the rate does not hunt
LEAST_SPARE_SHARE = 0.1  # of the accelerator's time, however much the stated rates ask for


class SustainedRate:
    def __init__(self, first_cost_ns: int) -> None:
        self._costs_ns: deque[int] = deque(maxlen=HISTORY)
        self._typical_ns = first_cost_ns  # a cold run's, which counts only until there is a real one
        self._frames_per_period = 1

    def note_cost(self, cost_ns: int) -> None:
        if not self._costs_ns:
            self._frames_per_period = 1
        self._costs_ns.append(cost_ns)
        self._typical_ns = sorted(self._costs_ns)[(len(self._costs_ns) - 1) * 3 // 4]

    def period_ns(self, source_period_ns: float) -> float:
        frames = self._typical_ns / source_period_ns
        fewest, most = math.ceil(frames * HEADROOM_TO_KEEP), math.ceil(frames * HEADROOM_TO_SPEED_UP)
        self._frames_per_period = max(min(self._frames_per_period, most), fewest, 1)
        return self._frames_per_period * source_period_ns


class TimeShares:
    """Divides the accelerator's time: stated rates come first, and the default rates split the rest evenly.

    A share follows from what each pipeline would like, never from its present rate, so that none hunts.
    """

    def __init__(self) -> None:
        self._stated: dict[str, float] = {}
        self._wanted: dict[str, float] = {}

    def reserve(self, pipeline: str, load: float) -> None:
        """`load` is the share of the time that the pipeline's stated rate takes."""
        self._stated[pipeline] = load

    def share_for(self, pipeline: str, load: float) -> float:
        """The most that a pipeline may take, which would need `load` to answer every frame."""
        self._wanted[pipeline] = load
        spare = max(1 - sum(self._stated.values()), LEAST_SPARE_SHARE)
        others = sorted([wanted for name, wanted in self._wanted.items() if name != pipeline], reverse=True)
        while others and others[-1] < spare / (len(others) + 1):
            spare -= others.pop()
        return spare / (len(others) + 1)
