-- Every threshold of the checks that decide a fit's verdict. A name that ends in `_p` is a significance level.

return {
  -- Monte Carlo errors of the maps, as fractions of the norm of the SD map.
  max_mean_error = 0.25,
  max_sd_error = 0.15,
  max_independent_error = 0.5, -- of either map; independent draws cannot be stuck, so their error is only noise

  -- Markov chains. The largest R-hat of many coordinates is larger by chance, so it has a wider limit.
  max_rhat = 1.01,
  max_rhat_of_many = 1.02,
  many_coordinates = 50,
  min_effective_draws = 200,
  min_acceptance = 0.05,
  max_divergence_fraction = 0.005,
  max_saturated_fraction = 0.2,

  -- The ensemble smoother.
  max_ensemble_shift = 0.5, -- of the mean in the next step, in posterior SDs
  max_ensemble_bias = 0.4, -- in posterior SDs, estimated to about 20%
  max_member_misfit = 1.25,
  max_misfit_member_fraction = 0.1,
  max_informed_fraction = 0.1, -- directions that the data determine, over the members

  max_failure_fraction = 0.01,
  min_importance_fraction = 0.5, -- effective sample size of the Laplace approximation over its draws
  max_correction_drift = 1, -- in posterior SDs
  max_noise_signal_fraction = 0.2, -- RMS of the correlated part of fitted noise, over that of the signal

  -- Residuals. With many data a significant misfit can still be harmless, so its size is tested too.
  misfit_p = 0.002,
  misfit_quantile = 0.75, -- of the draws; its p-value is multiplied by the next factor
  quantile_p_factor = 100,
  max_misfit = 1.05,
  min_misfit = 0.7,
  smooth_p = 0.01,
  outlier_p = 0.001,
  max_outlier_shift = 1, -- in posterior SDs

  -- Attribution of a misfit, by the correlation between neighboring residuals.
  min_correlation_z = 4,
  min_correlated_fraction = 0.15, -- of the excess variance
  min_prediction_correlation = 0.5, -- below it, adjacent data are not neighbors

  -- Conflict between the data and the prior of the field, of an unknown parameter, or of the generator's error.
  prior_p = 0.001,
}
