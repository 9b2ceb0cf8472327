"""Recordings: schedules, the event log, and the sources that deliver telemetry."""
