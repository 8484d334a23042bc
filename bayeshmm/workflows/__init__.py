"""Work that fits or weighs several models."""
