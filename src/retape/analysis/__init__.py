"""What sessions add up to, and where two of them differ."""
