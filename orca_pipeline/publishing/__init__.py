"""Revisions, and what is made from them."""
