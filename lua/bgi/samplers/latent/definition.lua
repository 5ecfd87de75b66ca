-- What the samplers of a latent vector share: the options `from`, `start`, `starts` and `rank`, the preconditioner that
-- those select, and the conversion of latent draws to fields.

local Preconditioner = require "bgi.samplers.latent.preconditioner"
local check = require "bgi.util.check"
local dense_axes = require "bgi.samplers.latent.dense_axes"
local interface = require "bgi.samplers.prior_interface"
local tree = require "bgi.util.tree"

local SETTINGS = { start_count = 16, high_dimension_start_count = 4 }

---@class (private) bgi.LatentSamplerOptions
---@field name string
---@field options table<string, bgi.OptionSpec>
---@field requires_gradient? boolean
---@field is_always_from_map? boolean
---@field default_from_with_start? "map"|"start" nil if the sampler has no options `start` and `rank`
---@field get_priority? fun(problem: bgi.Problem): number?
---@field new fun(space: bgi.LatentSpace, settings: table, rng: bgi.Rng, problem: bgi.Problem): bgi.Run

---@param settings table
---@param options bgi.LatentSamplerOptions
---@param problem bgi.Problem
local function resolve_start(settings, options, problem)
  if options.is_always_from_map and settings.from == "prior" then
    check.raise_error("sample: the method '%s' starts from the MAP, but from is 'prior'", settings.method)
  elseif settings.start and settings.from == "prior" then
    check.raise_error "sample: `start` replaces the draws from the prior, but from is 'prior'"
  end
  settings.from = settings.from or options.is_always_from_map and "map"
    or settings.start and options.default_from_with_start or "prior"
  if settings.from ~= "map" then
    local name = settings.starts and "starts" or settings.rank and "rank"
    if name then
      check.raise_error("sample: %s = %d requires from = 'map', but from is '%s'", name, settings[name], settings.from)
    end
  elseif not problem.likelihood.has_gradient then
    check.raise_error("sample: the method '%s' with `start` or from = 'map' requires the forward model's gradient, but "
      .. "a black box has no adjoint; 'pcn' takes `start` without one", settings.method)
  else
    local is_high_dimensional = problem.prior.latent > dense_axes.MAX_DIMENSION
    settings.starts = settings.starts or is_high_dimensional and SETTINGS.high_dimension_start_count
      or SETTINGS.start_count
  end
end

---Adds the fields and parameters to a result that has `latents` and `traces`.
---@param model bgi.LatentModel
---@param result bgi.SamplerResult
---@return bgi.SamplerResult
local function add_fields(model, result)
  local latents, traces, unknown_count = assert(result.latents), assert(result.traces), #model.likelihood.unknowns
  result.count, result.group_count = #latents, #traces
  function result.get_fields(indices)
    return model:get_fields(latents:take(indices))
  end
  function result.map()
    return model:get_fields((result.mode or model:find_mode(latents, traces)):reshape { 1, -1 })[1]
  end
  result.map_label = not (model.uses_gradient or result.mode) and "most probable draw" or nil
  result.parameters = model:get_parameter_batch(latents)
  if unknown_count > 0 then
    result.normals = latents:slice({}, { model.prior.latent + 1, model.prior.latent + unknown_count })
  end
  if model.prior.log_weight then -- its normalizing constant is not known
    result.diagnostics.log_evidence, result.diagnostics.log_evidence_error = nil, nil
  end
  return result
end

---@param options bgi.LatentSamplerOptions
---@return bgi.SamplerDefinition
local function define_latent_sampler(options)
  local rules = { from = { "string", one_of = { "prior", "map" } }, starts = { "count" } }
  if options.default_from_with_start then
    rules.start, rules.rank = { "tensor|list" }, { "count" }
  end
  return {
    name = options.name,
    options = tree.merge(rules, options.options),
    requires = { prior = { "field" }, gradient = options.requires_gradient },
    get_priority = options.get_priority,
    new = function(problem, settings, rng)
      resolve_start(settings, options, problem)
      local model = problem:get_latent_model(interface.take_start(problem.prior, settings))
      local preconditioner = settings.from == "map"
        and Preconditioner.new(model, rng:fork "search", settings.starts, settings.rank)
      local run = options.new(preconditioner or model, settings, rng, problem)
      local get_latent_result = run.result
      function run.result()
        local result = get_latent_result(run)
        if preconditioner then
          preconditioner:convert_result(result)
        end
        return add_fields(model, result)
      end
      return run
    end,
  }
end

return define_latent_sampler
