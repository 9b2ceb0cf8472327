"""Ground truth by measurement. Nothing here knows a flag, service or metric of any particular system."""
