"""What makes a parameter vary from step to step: covariates, groups and lags."""
