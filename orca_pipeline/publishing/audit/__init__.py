"""The audit: whether a revision's tasks can be solved, cannot be gamed, and give nothing away."""
