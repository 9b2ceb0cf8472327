"""The telemetry store: its three tables, and the ways in and out of it."""
