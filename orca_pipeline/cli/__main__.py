"""`python -m orca_pipeline.cli`."""

from orca_pipeline.cli import main

main()
