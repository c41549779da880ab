"""inverter inside other forecasting libraries. Each module needs the extra of its name."""
