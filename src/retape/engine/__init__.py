"""Records, replays and forks a run. docs/architecture.md describes its layers and defines its terms."""
