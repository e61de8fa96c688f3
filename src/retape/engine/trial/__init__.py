"""A trial is a replay in which one call meets a fault, or calls end in another order."""
