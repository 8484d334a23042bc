"""Variational Bayes for conjugate models."""
