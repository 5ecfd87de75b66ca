-- The default sampler and its verdict, on fresh thermal rectangles under the shipped prior.
--   agreement  the default run against a longer one with another seed
--   verdicts   how often ordinary and faulty data are trusted
--   generator  the spread ratio and the errors against the truth, with and without the generator's error
--   benchmark  time and error against a long run, and the cases for bench/oracles/thermal_nuts.py

local bgi = require "bgi"
local rectangles = require "experiments.rectangles"
local system = require "bgi.core.system"

local opt = bgi.options {
  { "MEASUREMENT", "agreement, verdicts, generator or benchmark" },
  model = { nil, "another prior", value = "FILE" },
  noise = { 1.0, "SD of the temperature noise", kind = "positive" },
  cases = { 16, "the index of the last case", kind = "count" },
  first = { 1, "the first case, to split agreement or benchmark across processes", kind = "count" },
  budget = { nil, "evaluations for each ordinary run, in place of the default", kind = "count" },
  long = { 1000000, "evaluations for each long run, or four times the ordinary run's if more", kind = "count" },
}

local model_path = opt.model or bgi.asset "thermal.safetensors"
local prior, heat = bgi.load_model(model_path), bgi.forward.conduction { size = { 28, 28 }, source = 100 }
local noise = bgi.noise.gaussian { sd = opt.noise }
local posterior = bgi.posterior { prior = prior, forward = heat, noise = noise }
local plain = bgi.posterior { prior = prior, forward = heat, noise = noise, generator_error = false }

---@param case integer
---@param truth? bgi.Tensor
---@param noise_factor? number of the noise, against what is stated
---@return bgi.Tensor data
---@return bgi.Tensor truth
local function measure(case, truth, noise_factor)
  local rng = opt.rng:fork(case)
  truth = truth or rectangles.draw(rng, 1, 50, 100)
  return noise:add(heat(truth), rng, opt.noise * (noise_factor or 1)), truth
end

local relative_error = rectangles.error

---@param model bgi.Posterior
---@param data bgi.Tensor
---@param ordinary bgi.Fit
---@return bgi.Fit
local function run_long(model, data, ordinary)
  local budget = math.max(opt.long, 4 * ordinary.diagnostics.evaluations)
  return model:sample { data = data, seed = 1000, particles = 1024, tolerance = 0, budget = budget }
end

---@param values number[]
---@return string
local function format_summary(values)
  return ("median %.3f, worst %.3f"):format(bgi.median(values), math.max(table.unpack(values)))
end

local measurements = {}

function measurements.agreement()
  local means, sds, squared_error, variance = {}, {}, 0, 0
  for case = opt.first, opt.cases do
    local data, truth = measure(case)
    local fit = posterior:sample { data = data, seed = case, budget = opt.budget }
    local long = run_long(posterior, data, fit)
    squared_error = squared_error + (fit:mean() - truth):norm():item() ^ 2
    variance = variance + fit:sd():norm():item() ^ 2
    local mean, sd = relative_error(fit:mean(), long:mean()), relative_error(fit:sd(), long:sd())
    means[#means + 1], sds[#sds + 1] = mean, sd
    local line = "case %2d: mean %.3f, SD %.3f (estimated %.3f), %d evaluations against %d, trusted %s"
    local diagnostics = fit.diagnostics
    local work = long.diagnostics.evaluations
    print(line:format(case, mean, sd, diagnostics.sd_error, diagnostics.evaluations, work, fit.trusted))
  end
  local line = "noise %g: mean %s; SD %s; spread ratio %.2f"
  print(line:format(opt.noise, format_summary(means), format_summary(sds), math.sqrt(squared_error / variance)))
end

-- Two square inclusions on the diagonal, from 0-based rows and columns.
---@param first integer
---@param second integer
---@param side integer
---@return bgi.Tensor
local function make_blocks(first, second, side)
  local field = bgi.ones { 28, 28 }
  for _, start in ipairs { first, second } do
    field:set({ start + 1, start + side }, { start + 1, start + side }, 75)
  end
  return field
end

function measurements.verdicts()
  local kinds = {
    { name = "ordinary", cases = opt.cases },
    { name = "three times the noise", cases = (opt.cases + 9) // 10, noise_factor = 3 },
    { name = "7x7 blocks", cases = (opt.cases + 9) // 10, truth = make_blocks(3, 18, 7) },
    { name = "6x6 blocks", cases = (opt.cases + 1) // 2, truth = make_blocks(6, 16, 6) },
  }
  for _, kind in ipairs(kinds) do
    local untrusted_count, causes = 0, { "times what was stated", "the prior cannot", "runs disagree" }
    local counts = { 0, 0, 0 }
    for case = 1, kind.cases do
      local data = measure(case, kind.truth, kind.noise_factor)
      local fit = posterior:sample { data = data, seed = case, budget = opt.budget }
      untrusted_count = untrusted_count + (fit.trusted and 0 or 1)
      for i, cause in ipairs(causes) do
        counts[i] = counts[i] + (table.concat(fit.warnings):find(cause) and 1 or 0)
      end
    end
    local line = "%-22s %d of %d not trusted (noise level %d, prior %d, sampler %d)"
    print(line:format(kind.name, untrusted_count, kind.cases, table.unpack(counts)))
  end
end

function measurements.generator()
  local fields = {}
  for case = 1, opt.cases do
    fields[case] = select(2, measure(case))
  end
  for _, model in ipairs { posterior, plain } do
    local name = model == plain and "plain" or "default"
    local result = bgi.calibrate { posterior = model, fields = bgi.stack(fields), sample = { budget = opt.budget } }
    local line = "%-8s spread ratio %.2f, relative error %.4f, %d of %d trusted"
    print(line:format(name, result.spread_ratio, result.relative_error, result.trusted, result.count))
  end
end

function measurements.benchmark()
  for case = opt.first, opt.cases do
    local data = measure(case)
    local started = system.cpu_time()
    local fit = plain:sample { data = data, seed = case, budget = opt.budget }
    local seconds = system.cpu_time() - started
    print(("case %d: bgi %d evaluations, %.2f s"):format(case, fit.diagnostics.evaluations, seconds))
    local long = run_long(plain, data, fit)
    local mean, sd = long:mean(), long:sd()
    local mean_error, sd_error = relative_error(fit:mean(), mean), relative_error(fit:sd(), sd)
    print(("case %d: bgi mean %.4f, SD %.4f"):format(case, mean_error, sd_error))
    local latent = opt.rng:normal { prior.latent }
    local tensors = { data = data, mean = mean, sd = sd, latent = latent, temperature = heat(prior:field(latent)) }
    local metadata = { model = model_path, noise = tostring(opt.noise) }
    bgi.save(("%s/case-%d.safetensors"):format(opt.out, case), { tensors = tensors, metadata = metadata })
  end
end

local run = measurements[opt[1]] or error "name a measurement: agreement, verdicts, generator or benchmark"
run()
