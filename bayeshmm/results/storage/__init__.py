"""Fits as netCDF files. docs/saving.md states the format."""
