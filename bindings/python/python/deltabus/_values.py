"""Times and dates, between Python's and the bus's."""

from datetime import date, datetime, timedelta, timezone
from typing import Any, SupportsIndex

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)


class Timestamp(datetime):
    """A datetime in UTC that keeps its nanoseconds, so that it goes back to the bus as it came.

    Comparisons and arithmetic are a datetime's, and go by microseconds.
    """

    nanosecond: int = 0
    """The nanoseconds after the last whole microsecond."""

    @property
    def nanos(self) -> int:
        """Nanoseconds since 1970."""
        return nanos_of(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return (*super().__reduce_ex__(protocol), {"nanosecond": self.nanosecond})


_TIMESTAMP_EPOCH = Timestamp(1970, 1, 1, tzinfo=timezone.utc)


def timestamp_of(nanos: int) -> Timestamp:
    micros, nanosecond = divmod(nanos, 1000)
    time = _TIMESTAMP_EPOCH + timedelta(microseconds=micros)
    time.nanosecond = nanosecond
    return time


def nanos_of(time: datetime) -> int:
    if not isinstance(time, datetime):
        raise TypeError(f"{time!r} is not a datetime")
    if time.utcoffset() is None:
        raise ValueError(f"{time} has no time zone; give it a tzinfo")
    # The timestamps of pandas have nanoseconds under the same name.
    nanosecond: int = getattr(time, "nanosecond", 0)
    return datetime.__sub__(time, _EPOCH) // _MICROSECOND * 1000 + nanosecond


def date_of(days: int) -> date:
    return _EPOCH.date() + timedelta(days=days)


def days_of(day: date) -> int:
    if isinstance(day, datetime) or not isinstance(day, date):
        raise TypeError(f"{day!r} is not a date")
    return (day - _EPOCH.date()).days
