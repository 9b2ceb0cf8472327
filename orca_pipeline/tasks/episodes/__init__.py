"""Episodes for reinforcement learning: incident reports, their graders, and the play of one.

Only `generate` and what it alone imports need more than pydantic, PyYAML and DuckDB.
"""
