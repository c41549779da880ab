"""The pretrained starting point of every forecast."""
