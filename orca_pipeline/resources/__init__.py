"""Dagster resources: what assets are handed from outside."""
