"""A revision's episodes as an OpenEnv environment: its server, its client, a baseline runner and an export."""
