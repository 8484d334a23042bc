"""Estimators: from a joint density and data to optima and draws."""
