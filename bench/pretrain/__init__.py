"""Pretraining the prior, on generated series alone."""
