"""Which state is which."""
