"""From a batch of windows to a Prediction, and from predictions to a dated frame or to scores."""
