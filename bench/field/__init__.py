"""Default settings on real tables, beside what a user would otherwise pick: Chronos-2, AutoETS and seasonal naive."""
