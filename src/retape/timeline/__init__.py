"""Moving through a session: the tape, which folds events into state, and the player, which keeps their timing."""
