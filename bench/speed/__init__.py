"""What the scaling and peer benchmarks share."""
