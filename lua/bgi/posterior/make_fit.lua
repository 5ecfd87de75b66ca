-- From a sampler's result to a fit: the moments, the checks, and one call of the fit's constructor.

local Moments = require "bgi.fit.moments"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local diagnostics = require "bgi.diagnostics"
local evaluation_cache = require "bgi.operators.black_box.evaluation_cache"
local new_fit = require "bgi.fit"
local system = require "bgi.core.system"
local tree = require "bgi.util.tree"

---Fills in whatever a sampler left to its default.
---@param problem bgi.Problem
---@param result bgi.SamplerResult
local function complete_result(problem, result)
  local draws, likelihood = result.draws, problem.likelihood
  if draws then
    local message = "sample: the sampler's draws are %s but the prior's fields are %s"
    arrays.check_shape(message, arrays.get_example_shape(draws), problem.prior.shape)
    result.count = #draws
    function result.get_fields(indices)
      return draws:take(indices)
    end
  end
  if #likelihood.unknowns > 0 and not result.normals then
    check.raise_error("sample: the sampler returns no `normals`, but there are %d unknown parameters",
      #likelihood.unknowns)
  end
  result.parameters = result.parameters or result.normals and compile.compile(function(normals)
    return likelihood:get_parameters(normals)
  end)(compile.each(result.normals)) or {}
  if not result.moments then
    local group_count = result.group_count or 1
    result.moments = Moments.new(arrays.count_elements(problem.prior.shape))
    result.moments:add(result.get_fields, result.count, group_count)
    if group_count > 1 then
      result.diagnostics.mean_error, result.diagnostics.sd_error = result.moments:compute_errors()
    end
  end
end

---@param problem bgi.Problem
---@param result bgi.SamplerResult
---@param settings table
---@param timings table<string, number>
---@return bgi.Fit
local function make_fit(problem, result, settings, timings)
  local start_time = system.now()
  complete_result(problem, result)
  local report = diagnostics.run_checks(problem, result)
  report.diagnostics.evaluations = problem.likelihood:count_evaluations(report.diagnostics.evaluations or 0)
  tree.merge(report.diagnostics, evaluation_cache.finish(problem.likelihood.black_boxes))
  timings.checking_s = system.now() - start_time
  return new_fit {
    method = result.method or settings.method,
    approximation = result.approximation,
    count = result.count,
    fields = result.get_fields,
    moments = result.moments,
    scale = problem.prior.scaling and problem.prior.scaling.kind,
    phases = problem.prior.phases,
    spatial_rank = problem.prior.spatial_rank,
    map = result.map,
    map_label = result.map_label,
    unknowns = result.parameters,
    latents = result.latents,
    coordinates = result.coordinates,
    traces = result.traces,
    measurements = report.measurements,
    diagnostics = report.diagnostics,
    warnings = report.warnings,
    settings = settings,
    seed = settings.seed,
    timings = timings,
  }
end

return make_fit
