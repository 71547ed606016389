"""The rule that audio and video share for a segment that runs past its recording's end."""

from mmflow.data.example import BadMedia, Span

_MOST_OVERSHOOT = 0.5  # seconds, as in Kaldi


def require_covered(span: Span, seconds: float) -> None:
    """Raise `BadMedia` if a recording ends too early for a segment. A small shortfall is allowed.

    Args:
        span: The segment's start and duration, in seconds.
        seconds: How long the recording goes on from the segment's start.
    """
    start, duration = span
    fix = (
        "Correct its times, or set `time_unit`. If the files are already cut, set "
        "`columns: {start: null, end: null}`"
    )
    if seconds <= 0:
        raise BadMedia(f"ends before its segment starts, at {start:g} s. {fix}")
    if duration is not None and duration - seconds > min(_MOST_OVERSHOOT, duration / 2):
        raise BadMedia(
            f"ends at {start + seconds:.2f} s, within its segment of {start:g} to "
            f"{start + duration:g} s. {fix}"
        )
