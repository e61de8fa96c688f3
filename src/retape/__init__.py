"""Record an AI agent, replay it offline and exactly, and find where two runs part."""
