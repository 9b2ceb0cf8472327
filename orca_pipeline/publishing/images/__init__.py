"""Data images: built with no engine, kept as an OCI layout, and pushed to a registry."""
