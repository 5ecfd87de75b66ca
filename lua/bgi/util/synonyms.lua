-- Option names of NumPy, PyTorch, Keras, PyMC and Matplotlib. Each maps to bgi's names for the same thing, best first.

local GROUPS = {
  { "lr learning_rate learningrate step_size stepsize", "rate step" },
  { "std stddev stdev sigma scale noise_std noise_sd", "sd white_sd" },
  { "mu loc", "mean median" },
  { "df nu", "dof degrees_of_freedom smoothness" },
  { "keepdim keepdims", "keep" },
  { "dim dims axis axes", "axis axes latent" },
  { "epochs n_epochs num_epochs iterations iters max_iter maxiter steps n_steps num_steps", "rounds steps budget" },
  { "batch_size batchsize bs", "batch" },
  { "optimizer opt", "optimiser" },
  { "critic_optimizer", "critic_optimiser" },
  { "discriminator", "critic" },
  { "n_critic", "critic_steps" },
  { "gp lambda lambda_gp gp_weight", "penalty" },
  { "latent_dim z_dim nz", "latent" },
  { "beta1 beta_1 b1 betas", "momentum" },
  { "beta2 beta_2 b2 rho alpha", "decay opacity" },
  { "eps", "epsilon" },
  { "scheduler lr_schedule", "schedule" },
  { "tune burn burnin burn_in num_warmup warmup_steps", "warmup" },
  { "samples n_samples num_samples nsamples", "draws count" },
  { "n_chains num_chains", "chains" },
  { "n_particles num_particles", "particles" },
  { "random_state random_seed key", "seed" },
  { "init x0 initial initvals", "start initial" },
  { "observed y", "data" },
  { "kernel_size ksize", "kernel size" },
  { "strides", "stride" },
  { "use_bias", "bias" },
  { "cmap", "colormap" },
  { "vmin vmax clim", "range" },
  { "xlim", "xrange" },
  { "ylim", "yrange" },
  { "ncols", "columns" },
  { "linewidth lw", "width" },
  { "sep", "delimiter" },
  { "skiprows", "skip" },
  { "output outdir output_dir", "out" },
  { "jobs workers n_jobs num_workers cores", "threads jobs" },
  { "theta angles", "angles_deg" },
}

---@type table<string, string>
local synonyms = {}

for _, group in ipairs(GROUPS) do
  for name in group[1]:gmatch "%S+" do
    synonyms[name] = group[2]
  end
end

return synonyms
