-- `bgi.posterior`: the posterior of a field, given a prior and a likelihood.

local Problem = require "bgi.posterior.problem"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local evaluation_cache = require "bgi.operators.black_box.evaluation_cache"
local fingerprint = require "bgi.posterior.fingerprint"
local hash = require "bgi.core.hash"
local observations = require "bgi.likelihood.observations"
local random = require "bgi.util.random"
local registry = require "bgi.samplers.registry"
local run_context = require "bgi.util.run_context"
local sample_all = require "bgi.posterior.sample_all"
local start_run = require "bgi.posterior.start_run"
local system = require "bgi.core.system"
local tree = require "bgi.util.tree"

local SAMPLER_OPTIONS = { data = { "any" }, checkpoint_s = { "nonnegative", 60 } }

local MAP_OPTIONS = {
  data = { "any" },
  method = { "string", one_of = { "lbfgs", "gauss_newton" } },
  start = { "tensor|list" },
  starts = { "count" },
  evaluations = { "count", 500 },
  seed = { "integer" },
}

local POSTERIOR_OPTIONS = tree.merge({
  prior = { "table", required = true },
  generator_error = { "boolean" },
  gradient = { "boolean", true },
  paper = { "boolean" },
}, observations.OPTIONS)

---@class bgi.Posterior
---@field prior bgi.Prior
---@field private definition bgi.PosteriorDefinition
local Posterior = { __name = "bgi.Posterior" }
Posterior.__index = Posterior

---@param self any
local function check_self(self)
  if getmetatable(self) ~= Posterior then
    check.raise_error "posterior: call its methods with a colon, as posterior:sample()"
  end
end

---@param self any
---@return bgi.Problem problem without data
local function make_problem(self)
  check_self(self)
  return Problem.new(self.definition)
end

---The methods for a Gaussian prior under a linear model, and for a diffusion prior; each takes `draws` or `particles`.
---@alias bgi.FieldMethod "linear_gaussian"|"diffusion"|"moment_matching"|"reverse_smc"

---@class bgi.SamplerOptions: bgi.ChainOptions
---@field data? any a new measurement, or a table of them by name
---@field method? "smc"|"nuts"|"hmc"|"pcn"|"laplace"|"ensemble"|bgi.FieldMethod|string (default: chosen for the prior)
---@field from? "prior"|"map" the MAP is far quicker for precise data, but sees one mode (default "prior")
---@field starts? integer of the search for the MAP, from there and for Laplace (default 16, or 4 above 2048 latents)
---@field start? bgi.Tensor a field at which chains or the search for the MAP begin; only its mode is sampled
---@field rank? integer from the MAP: the most directions of a low-rank Hessian (used by default above 2048 latents)
---@field seed? integer (default: from the run's seed)
---@field checkpoint_s? number seconds between checkpoints, from which the same call resumes (default 60)
---@field tolerance? number SMC: the target Monte Carlo error, as a fraction of the SD map (default 0.025)
---@field budget? integer SMC: evaluations after which to stop (220000, more if hard); ensemble: a hard limit (1000)
---@field particles? integer SMC: in the first round (default 256); ensemble: its size (a sixth of the budget)
---@field steps? integer diffusion: noise levels (default 32 for moment matching, and 48 for SMC)
---@field iterations? integer moment matching: backward passes through the denoiser at each step (default 4 to 16)
---@field groups? integer SMC: independent groups of particles (default 8)
---@field effort? number SMC: scales the moves at each temperature in the first round (default 1)

---A run that has not started.
---@class (private) bgi.RunPlan
---@field problem bgi.Problem
---@field sampler bgi.SamplerDefinition
---@field settings table
---@field rng bgi.Rng
---@field digest string its fingerprint, from `prepare_run`
---@field start_time number from `prepare_run`

---Validates the options of `sample`, and selects the sampler. The problem has no data yet.
---@package
---@param options? bgi.SamplerOptions
---@return bgi.RunPlan
function Posterior:plan_run(options)
  local problem = make_problem(self)
  local sampler, settings, rng = registry.select(problem, options, SAMPLER_OPTIONS)
  settings.data, settings.generator_error = nil, problem.generator_error_mode
  return { problem = problem, sampler = sampler, settings = settings, rng = rng }
end

---Plans a run, sets its data, and computes its fingerprint.
---@package
---@param options? bgi.SamplerOptions
---@return bgi.RunPlan
function Posterior:prepare_run(options)
  local start_time, plan = system.now(), Posterior.plan_run(self, options)
  local likelihood = plan.problem.likelihood:set_data(options and options.data)
  local journal_key = hash.compute_digest { table.concat({ plan.rng:state() }, " "), table.unpack(likelihood.data) }
  evaluation_cache.enable_journals(likelihood.black_boxes, journal_key)
  plan.start_time, plan.digest = start_time, fingerprint.compute(plan.problem, plan.settings, plan.rng)
  return plan
end

---A sampler that a script steps in its own loop. Its fit is the same, to the byte, as that of `sample`.
---@param options? bgi.SamplerOptions
---@return bgi.Sampler
function Posterior:sampler(options)
  return (start_run(Posterior.prepare_run(self, options)))
end

---Samples the posterior, or with `data` that of a new measurement. The prior and the forward model are traced at each
---call, so it uses the current values of the variables that they capture.
---@param options? bgi.SamplerOptions
---@return bgi.Fit
function Posterior:sample(options)
  return Posterior.sampler(self, options):fit()
end

---Solves each measurement of a batch, a list or a directory, and saves it in its own directory under `out`.
---A measurement that fails is recorded and skipped, and an interrupted run resumes where it stopped.
---@param options bgi.SampleAllOptions
---@return bgi.Verdicts
function Posterior:sample_all(options)
  check_self(self)
  return sample_all(self, options)
end

---@class bgi.MapOptions
---@field data? any a new measurement, or a table of them by name
---@field method? "lbfgs"|"gauss_newton" the latter refines the former (default above 2048 Gaussian latents)
---@field start? bgi.Tensor a field, which is then the only start
---@field starts? integer (default 32, or 4 above 2048 latents)
---@field evaluations? integer of L-BFGS from each start (default 500)
---@field seed? integer

---The field at the highest maximum of the latent posterior that a search from several starts finds.
---@param options? bgi.MapOptions
---@return bgi.Tensor field
---@return bgi.Tensor latent
function Posterior:map(options)
  local problem, settings = make_problem(self), check.options("map", options, MAP_OPTIONS)
  problem.likelihood:set_data(settings.data)
  return problem:find_map(settings.seed and random.new(settings.seed) or random.default "map", settings)
end

---Noisy data from a field, in the form that `data` takes. Unknown parameters are drawn from their priors.
---@param field bgi.Tensor
---@param rng bgi.Rng
---@return any
function Posterior:simulate(field, rng)
  local problem, data = make_problem(self), {}
  local prior, likelihood = problem.prior, problem.likelihood
  check.value("simulate", "the field", field, "tensor")
  check.value("simulate", "the second argument", rng, "rng")
  arrays.check_shape("simulate: the field is %s but the prior's are %s", field:shape(), prior.shape)
  local first_index, unknown_count = (prior.latent or 1) + 1, #likelihood.unknowns
  local normals = rng:normal { first_index - 1 + unknown_count }
  local parameters = likelihood:get_parameters(unknown_count > 0 and normals:slice { first_index, #normals } or nil)
  tree.merge(parameters, prior.named and prior.named(normals) or {})
  for index, prediction in ipairs((likelihood:predict_accurately(field:cast "float64", parameters))) do
    local observation = likelihood.observations[index]
    local sd = observation.sd_name and parameters[observation.sd_name]:item()
    data[observation.name or 1] = observation.noise:add(prediction, rng, sd)
  end
  return likelihood.observations[1].name and data or data[1]
end

---@class bgi.PosteriorOptions: bgi.LikelihoodOptions
---@field prior bgi.Prior
---@field accurate? function a slower and better `forward`, which corrects it at the MAP; it is not traced
---@field accurate_error? number the SD of that model's own error, as a fraction of its correction (default: exact)
---@field gradient? boolean false keeps the default sampler from using the forward model's gradient (default true)
---@field generator_error? boolean whether to carry it (default: where the prior's held-out fields show a need)
---@field paper? boolean use the published method: HMC, without the generator's error (default: the run's `--paper`)

---The posterior of a field. Its data can also be given to `sample`.
---@param raw_options bgi.PosteriorOptions
---@return bgi.Posterior
local function make_posterior(raw_options)
  local options = check.options("posterior", raw_options, POSTERIOR_OPTIONS)
  local prior, likelihood = options.prior, observations.parse("posterior", options)
  if options.paper == nil then
    options.paper = run_context.read_paper_option()
  end
  local has_generator_validation = prior.field ~= nil and prior.validation ~= nil
  if options.generator_error and not has_generator_validation then
    check.raise_error "posterior: generator_error requires held-out fields, but the generator has no `validation`"
  elseif options.generator_error == nil then
    options.generator_error = has_generator_validation and not options.paper and "auto"
  end
  local definition = {
    prior = prior,
    likelihood = likelihood,
    allows_gradient = options.gradient,
    follows_paper = options.paper,
    generator_error = options.generator_error,
    cache = {},
  }
  for index, observation in ipairs(Problem.new(definition).likelihood.observations) do
    likelihood.observations[index].data = observation.data
      and observations.parse_measurement("posterior", observation, observation.data)
  end
  return setmetatable({ prior = prior, definition = definition }, Posterior)
end

return make_posterior
