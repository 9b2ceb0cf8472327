"""The verifier and the judge. These files are copied into tasks, so: the standard library and relative imports."""
