"""The transcripts and logs of agents, one program a module."""
