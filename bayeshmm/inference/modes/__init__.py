"""The modes of a posterior, and their masses."""
