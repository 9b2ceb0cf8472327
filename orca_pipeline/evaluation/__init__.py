"""What becomes of agents' trials: loading, judging, reporting and ranking them."""
