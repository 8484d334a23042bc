data {
  int T;
  int K;
  vector[T] y;
}
transformed data {
  real centre = mean(y);
  real width = 2.5 * sd(y);
}
parameters {
  simplex[K] initial;
  array[K] simplex[K] transition;
  vector[K] loc;
  vector<lower=0>[K] scale;
}
model {
  matrix[K, T] log_emission;
  matrix[K, K] moves;
  for (k in 1:K) {
    moves[k] = transition[k]';
    log_emission[k] = -0.5 * square((y' - loc[k]) / scale[k]) - log(scale[k]);
  }
  loc ~ normal(centre, width);
  scale ~ lognormal(0, 1);
  target += hmm_marginal(log_emission, moves, initial);
}
