"""What becomes of agents' trials: finding them in Harbor jobs, and judging them."""
