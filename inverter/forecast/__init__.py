"""Training a model on a table, and scoring, calibrating and storing it."""
