"""From a slot of the matrix and an incident's start to a task's times: present, report, window and view."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random
from typing import get_args
from zoneinfo import ZoneInfo

from orca_pipeline.periods import Period, subtract
from orca_pipeline.recording.recording import Recording
from orca_pipeline.tasks.rca.clock import MINUTE, floor_minute, part_of_day, say_day, say_moment, say_range, whole_day
from orca_pipeline.tasks.rca.matrix import Matrix, Minutes, Slot
from orca_pipeline.tasks.rca.task import Style
from orca_pipeline.tasks.splits import Split, split_periods

# A recording with less telemetry than this is short: a matrix that may be fitted shrinks in proportion.
_FULL_SIZE = timedelta(hours=12)
_LEAST_TOLERANCE_MINUTES = 3
_EXACT_ENOUGH_MINUTES = 10
_CATEGORY_STEPS = {"previous": -1, "same": 0, "next": 1}


class Unfit(Exception):
    """A combination makes no sound task. The message says why."""


@dataclass(frozen=True)
class Timing:
    slot: Slot
    """With the numbers that were drawn."""
    split: Split
    present: datetime
    reported: datetime | None
    reported_period: Period | None
    reported_styled: str
    reported_window: Period
    tolerance_minutes: int
    view: Period
    correctly_specified: bool

    @property
    def window(self) -> Period:
        start, end = self.reported_window.widened(self.tolerance_minutes * MINUTE)
        return Period(start, min(end, self.present))


class Timer:
    """Times tasks within one recording."""

    def __init__(self, recording: Recording, matrix: Matrix) -> None:
        info = recording.info
        self.zone = ZoneInfo(matrix.time_zone or info.time_zone)
        self.splits = split_periods(recording)
        self._matrix = matrix
        silent = subtract([info.period], (period for periods in info.coverage.values() for period in periods))
        self._covered = subtract([info.period], silent)
        size = sum((period.length for period in self._covered), timedelta(0))
        self._scale = min(1.0, size / _FULL_SIZE) if matrix.fit_to_recording else 1.0
        self._tolerances = {style: self._fit_tolerance(matrix.tolerance_for(style)) for style in get_args(Style)}

    def split_at(self, moment: datetime) -> Split:
        for split, period in self.splits.items():
            if period.holds(moment):
                return split
        raise Unfit("it lies outside the recording")

    def draw(self, slot: Slot, start: datetime, lag: timedelta, random: Random) -> Timing:
        """Times an incident that begins at `start` and first shows `lag` later."""
        split, origin = self.split_at(start), floor_minute(start)
        offset = int(random.randint(*slot.offset) * self._scale)
        half_width = math.ceil(slot.half_width_minutes * self._scale)
        # The report must lie in the past. ORCA-bench also drops a fixed offset that is as long as its delay.
        least = offset + half_width if half_width else offset + (offset > 0)
        if offset and slot.offset.low == slot.offset.high:
            least = max(least, abs(offset) + 1)
        present = self._draw_present(slot.delay, origin, max(least, 0), start + lag, self._limit(split, start), random)
        delay = (present - origin) // MINUTE
        drawn = slot._replace(
            delay=Minutes(delay, delay), offset=Minutes(offset, offset), half_width_minutes=half_width
        )
        return self.report(drawn, start, present, split)

    def report(self, slot: Slot, start: datetime, present: datetime, split: Split) -> Timing:
        """Words the time for a slot of fixed numbers, and derives the view from what is said."""
        reported: datetime | None = None
        period: Period | None = None
        if slot.category:
            steps = _CATEGORY_STEPS[slot.category.partition("-")[0]]
            if slot.style == "broad_range_day":
                part, period = "", whole_day(start, self.zone, steps)
            else:
                name, period = part_of_day(start, self.zone, steps)
                part = f"in the {name} "
            styled, said, correct = f"sometime {part}{say_day(period.start, present, self.zone)}", period, not steps
        else:
            reported = floor_minute(start) + slot.offset.low * MINUTE
            said = Period(reported, reported).widened(slot.half_width_minutes * MINUTE)
            if slot.half_width_minutes:
                period, styled = said, f"between {say_range(said, present, self.zone)}"
            else:
                styled = f"{slot.phrasing} {say_moment(reported, present, self.zone)}"
            correct = abs(slot.offset.low) <= (slot.half_width_minutes or _EXACT_ENOUGH_MINUTES)

        bounds, tolerance = self.splits[split], self._tolerances[slot.style]
        if said.start > present:
            raise Unfit("the reported time lies after the present")
        if said.end < bounds.start or (said.length and said.end == bounds.start):
            raise Unfit(f"the reported time lies before the recording's {split} time")
        look_back = max(self._matrix.look_back_minutes, tolerance) * MINUTE
        return Timing(
            slot=slot,
            split=split,
            present=present,
            reported=reported,
            reported_period=period,
            reported_styled=styled,
            reported_window=Period(said.start, min(said.end, present)),
            tolerance_minutes=tolerance,
            view=Period(max(said.start - look_back, bounds.start), present),
            correctly_specified=correct,
        )

    def _draw_present(
        self, delay: Minutes, origin: datetime, least: int, shows_at: datetime, limit: datetime, random: Random
    ) -> datetime:
        room, shows_after = (limit - origin) // MINUTE, math.ceil((shows_at - origin) / MINUTE)
        low, high = max(delay.low, least, shows_after), min(delay.high, room)
        if low > high and self._matrix.fit_to_recording:
            low = max(least, shows_after)
            high = min(room, max(delay.high, 2 * low))
            if low > high and least <= room and shows_at <= limit:
                return limit  # The evidence shows only in the last seconds, after the last whole minute.
        if low <= high:
            return origin + random.randint(low, high) * MINUTE
        if low > room:
            ends = "recording" if limit >= max(period.end for period in self.splits.values()) else "public time"
            raise Unfit(f"the present would lie past the end of the {'telemetry' if self._scale < 1 else ends}")
        raise Unfit(
            "the reported time lies too late for the delay" if least > high else "no evidence shows by the present"
        )

    def _limit(self, split: Split, start: datetime) -> datetime:
        """The latest present. A short recording may be islands of telemetry, hours apart, and a task keeps to one."""
        end = self.splits[split].end
        if self._scale < 1:
            return min(end, next((period.end for period in self._covered if period.end > start), start))
        return end

    def _fit_tolerance(self, minutes: int) -> int:
        return min(minutes, max(_LEAST_TOLERANCE_MINUTES, math.ceil(minutes * self._scale) + 1))
