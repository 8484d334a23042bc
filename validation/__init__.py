"""Checks of the whole product against simulated truths."""
