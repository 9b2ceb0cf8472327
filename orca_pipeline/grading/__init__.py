"""The offline verifier. These files are copied into every task, so: the standard library and relative imports only."""
