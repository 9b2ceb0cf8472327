"""What to take out of telemetry so that it does not give the injected fault away."""

from orca_pipeline.documents import Model


class ScrubPolicy(Model):
    pass
