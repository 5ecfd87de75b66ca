-- Many measurements through one posterior. Only one fit is in memory at a time. Each result's summary.json is written
-- last and carries the fingerprint of its run, so a second call recomputes exactly those that are missing or stale.

local check = require "bgi.util.check"
local evaluation_cache = require "bgi.operators.black_box.evaluation_cache"
local files = require "bgi.io"
local fingerprint = require "bgi.posterior.fingerprint"
local json = require "bgi.util.json"
local load_fit = require "bgi.fit.load"
local lazy_batch = require "bgi.io.lazy_batch"
local start_run = require "bgi.posterior.start_run"
local system = require "bgi.core.system"
local tree = require "bgi.util.tree"

local FORMAT = 1

---@class bgi.SampleAllOptions: bgi.SamplerOptions
---@field data bgi.Tensor|table|string a batch of measurements or its .npy file, a list of them, or a directory of files
---@field out string the directory for the results and verdicts.json

---One row for each measurement. `verdict` is "trusted", "not trusted" or "failed".
---@alias bgi.Verdicts { name: string, verdict: string, reasons: string[], resumed?: boolean }[]

local Verdicts = {}

---@param rows bgi.Verdicts
---@return string
function Verdicts.__tostring(rows)
  local lines, trusted_count = {}, 0
  for index, row in ipairs(rows) do
    lines[index] = ("%-16s %-12s %s"):format(row.name, row.verdict, table.concat(row.reasons, " | ")):gsub(" +$", "")
    trusted_count = trusted_count + (row.verdict == "trusted" and 1 or 0)
  end
  return ("%s\n%d of %d trusted"):format(table.concat(lines, "\n"), trusted_count, #rows)
end

---@param directory string
---@param output_directory string
---@return string[] names
---@return fun(index: integer): any read_measurement
local function open_directory(directory, output_directory)
  if system.same_file(directory, output_directory) then
    check.raise_error("sample_all: `out` is the directory of the data; choose another, such as '%s/results'", directory)
  end
  local names = lazy_batch.list_frames(directory, function(name)
    return not system.same_file(directory .. "/" .. name, output_directory)
  end)
  return names, function(index)
    return files.load(directory .. "/" .. names[index])
  end
end

---@param data bgi.Tensor|table|string
---@param output_directory string
---@return string[] names
---@return fun(index: integer): any read_measurement
local function open_measurements(data, output_directory)
  if type(data) == "string" and lazy_batch.is_directory(data) then
    return open_directory(data, output_directory)
  end
  local rows, names = type(data) == "string" and files.rows(data) or data, {}
  for index = 1, #rows do
    names[index] = ("%04d"):format(index)
  end
  return names, function(index)
    return rows[index]
  end
end

---@param posterior bgi.Posterior
---@param options bgi.SamplerOptions
---@param directory string
---@return table row
local function solve_measurement(posterior, options, directory)
  local plan, is_current = posterior:prepare_run(options), false
  local is_readable, fit = pcall(load_fit, directory)
  local stored = is_readable and tostring(files.load(directory .. "/summary.json").fingerprint) or ""
  if stored:sub(1, #plan.digest) == plan.digest then
    is_current = stored == fingerprint.extend_with_fit(plan.digest, plan.problem, fit)
    plan = is_current and plan or posterior:prepare_run(options) -- those probes must not count toward a budget
  end
  local black_boxes = plan.problem.likelihood.black_boxes
  if is_current then
    evaluation_cache.finish(black_boxes)
  else
    fit = start_run(plan):fit()
    evaluation_cache.limit_calls(black_boxes, math.maxinteger)
    fit:save(directory, { summary = { fingerprint = fingerprint.extend_with_fit(plan.digest, plan.problem, fit) } })
  end
  return { verdict = fit.trusted and "trusted" or "not trusted", reasons = fit.warnings, resumed = is_current }
end

---@param posterior bgi.Posterior
---@param options bgi.SampleAllOptions
---@return bgi.Verdicts
local function sample_all(posterior, options)
  local sampler_options = tree.merge({}, check.value("sample_all", "the options", options, "table"))
  sampler_options.out = nil
  local output_directory = check.value("sample_all", "out", options.out, "string")
  local data = check.value("sample_all", "data", options.data, "tensor|table|string")
  local names, read_measurement = open_measurements(data, output_directory)
  if #names == 0 then
    check.raise_error "sample_all: there are no measurements in `data`"
  end
  local rng, rows = posterior:plan_run(sampler_options).rng, {}
  system.mkdir(output_directory)
  for index, name in ipairs(names) do
    local directory = output_directory .. "/" .. name
    local succeeded, row = pcall(function()
      sampler_options.data, sampler_options.seed = read_measurement(index), rng:fork(name):integer(0, 1 << 30)
      return solve_measurement(posterior, sampler_options, directory)
    end)
    if not succeeded then
      os.remove(directory .. "/summary.json") -- it belongs to an earlier measurement
      row = { verdict = "failed", reasons = { tostring(row) } }
    end
    row.name, row.reasons = name, json.array(row.reasons)
    rows[index] = row
    collectgarbage()
  end
  files.save(output_directory .. "/verdicts.json", { format = FORMAT, measurements = rows })
  return setmetatable(rows, Verdicts)
end

return sample_all
