"""From signals to evidence against a normal state, then to alarms, and from those to events."""
