"""One module for each command, joining the stages."""
