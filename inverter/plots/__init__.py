"""Pictures, each written straight to a file. Nothing here needs a screen."""
