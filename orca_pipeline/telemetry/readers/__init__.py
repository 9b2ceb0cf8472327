"""Readers of outside formats. Each hands its records to an `Intake`."""
