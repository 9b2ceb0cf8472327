"""The parts of a product as its users know them, for wording complaints."""

from orca_pipeline.documents import Model


class Feature(Model):
    name: str
