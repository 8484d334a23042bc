"""Conjugate priors, which give a model EM, Gibbs and variational Bayes."""
