"""The recursions as textbooks have them, in logarithms. They take any transition operator."""
