"""The specification of a model, and its log joint density once it has met data."""
