-- Wildfire: simulated fires and satellites, real detections, and georeferenced maps.
-- An arrival map holds hours since 00:00 UTC on one day, with row 1 at the north. The duration means unburned.

local conditional = require "bgi.apps.wildfire.conditional"
local metrics = require "bgi.apps.wildfire.metrics"
local networks = require "bgi.apps.wildfire.networks"
local perimeters = require "bgi.apps.wildfire.perimeter"
local posterior = require "bgi.apps.wildfire.posterior"
local simulate = require "bgi.apps.wildfire.simulate"
local time = require "bgi.apps.wildfire.time"

return {
  augmented = require "bgi.apps.wildfire.augment",
  burned = posterior.compute_burn_probability,
  case = require "bgi.apps.wildfire.case",
  critic = networks.make_critic,
  from_rasters = require("bgi.apps.wildfire.detections").from_rasters,
  generator = networks.make_generator,
  grid = require("bgi.apps.wildfire.grid").new,
  ignition = require "bgi.apps.wildfire.ignition",
  iso = time.format_iso,
  observe = require "bgi.apps.wildfire.observe",
  observe_as_paper = require "bgi.apps.wildfire.observe_as_paper",
  pair = conditional.make_training_pair,
  perimeter = perimeters.trace,
  random = simulate.draw_fire,
  read = require "bgi.apps.wildfire.read",
  read_perimeter = perimeters.read,
  sample = posterior.sample,
  save = require "bgi.apps.wildfire.save",
  save_geotiff = require "bgi.apps.wildfire.geotiff",
  save_perimeters = perimeters.save,
  score = metrics.compute_metrics,
  inside = metrics.rasterize_perimeter,
  seconds = time.parse_seconds,
  spread = simulate.compute_arrival_times,
  train = require("bgi.apps.wildfire.marginal.training").train_network,
}
