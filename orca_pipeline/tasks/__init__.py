"""Tasks for agents, made from curated incidents."""
