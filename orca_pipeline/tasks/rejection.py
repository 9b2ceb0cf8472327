"""What was dropped, and why."""

from orca_pipeline.documents import Model


class Rejection(Model):
    """A row of `rejected.csv`."""

    recording: str
    subject: str
    """An incident's id, or the id that a task would have had."""
    stage: str
    reason: str
