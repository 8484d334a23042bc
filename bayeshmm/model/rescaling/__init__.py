"""Default priors, scaled again to the states of a pilot fit wherever they would overrule those."""

from bayeshmm.model.rescaling.channels import has_default_scales, rescaled

__all__ = ["has_default_scales", "rescaled"]
