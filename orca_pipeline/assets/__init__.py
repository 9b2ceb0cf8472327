"""The stages as Dagster assets and jobs. An asset runs its stage's steps and reports on them; it holds no logic."""
