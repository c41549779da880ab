"""The attention as a table of named variates, and groups of variates that draw on the same partners."""
