"""The marginal likelihood p(data), with the parameters integrated out."""
