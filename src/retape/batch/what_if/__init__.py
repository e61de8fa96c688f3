"""`fork --all`: `job` forks one session, `sides` compares it with its forks, and `report` sums them all up."""
