"""One module for each command, with a Click `command` in it."""
