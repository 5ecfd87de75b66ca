-- The results of black boxes during one inference run, so that no input is evaluated twice and the calls are counted.
-- A black box binds to the scope that is active when it is traced. Outside a scope nothing is cached, because the
-- values that its function captures may change between calls.

local hash = require "bgi.core.hash"

local evaluation_cache = {}

---A cache has two generations of this many elements each. When the newer is full, the older is discarded.
local GENERATION_CAPACITY = 1 << 23
local ENTRY_OVERHEAD = 32 -- the memory of a key and a tensor's header, in elements

---@class (private) bgi.EvaluationCache
---@field call_count integer runs of the black box, retries included
---@field max_call_count number beyond it, new inputs have no result
---@field run_counts? bgi.RunCounts if the black box is an external program
---@field statuses table<string, { has_succeeded: boolean, rejected_count: integer }> of the program and its adjoint
---@field journal_key? string identifies the inference; without it, runs are not journaled
---@field journals table<string, bgi.RunJournal> of the program and of its adjoint
---@field private current table<string, bgi.Tensor|false>
---@field private previous table<string, bgi.Tensor|false>
---@field private element_count integer in the current generation
local Cache = {}
Cache.__index = Cache

---@private
---@param key string
---@param result bgi.Tensor|false
function Cache:store(key, result)
  if self.element_count > GENERATION_CAPACITY then
    self.previous, self.current, self.element_count = self.current, {}, 0
  end
  self.current[key] = result
  self.element_count = self.element_count + ENTRY_OVERHEAD + (result and result:count() or 0)
end

---Returns the result for each row of `inputs`. Only distinct rows that are not cached are passed to `evaluate_rows`.
---@param inputs bgi.Tensor
---@param layout_key string identifies how a row splits into arguments
---@param evaluate_rows function from rows to a list of results, with false for a failure
---@return (bgi.Tensor|false)[]
function Cache:evaluate(inputs, layout_key, evaluate_rows)
  local keys, results_by_key, missing_rows = {}, {}, {}
  for row = 1, #inputs do
    local key = hash.compute_digest { layout_key, inputs[row] }
    keys[row] = key
    if results_by_key[key] == nil then
      results_by_key[key] = self.current[key] or self.previous[key] or false
      local is_missing = self.current[key] == nil and self.previous[key] == nil
      missing_rows[#missing_rows + 1] = is_missing and self.call_count + #missing_rows < self.max_call_count and row
        or nil
    end
  end
  if #missing_rows > 0 then
    self.call_count = self.call_count + #missing_rows
    for index, result in ipairs(evaluate_rows(inputs:take(missing_rows))) do
      local key = keys[missing_rows[index]]
      results_by_key[key] = result
      self:store(key, result)
    end
  end
  local results = {}
  for row, key in ipairs(keys) do
    results[row] = results_by_key[key]
  end
  return results
end

---The cache of each black box.
---@alias bgi.EvaluationScope table<function, bgi.EvaluationCache>

local active_scope = nil ---@type bgi.EvaluationScope?

---Makes a scope active until the returned value is closed.
---@param scope bgi.EvaluationScope
---@return table guard
function evaluation_cache.activate(scope)
  local outer_scope = active_scope
  active_scope = scope
  return setmetatable({}, {
    __close = function()
      active_scope = outer_scope
    end,
  })
end

---Returns a black box's cache in the active scope, or nil if no scope is active.
---@param black_box function
---@return bgi.EvaluationCache?
function evaluation_cache.get_active(black_box)
  if active_scope and not active_scope[black_box] then
    local cache = { call_count = 0, max_call_count = math.huge, current = {}, previous = {}, element_count = 0 }
    cache.journals, cache.statuses = {}, {}
    active_scope[black_box] = setmetatable(cache, Cache)
  end
  return active_scope and active_scope[black_box]
end

---Returns the largest number of calls to any black box of a scope, or nil if it has none.
---@param scope bgi.EvaluationScope
---@return integer?
function evaluation_cache.get_call_count(scope)
  local call_count = nil
  for _, cache in pairs(scope) do
    call_count = math.max(call_count or 0, cache.call_count)
  end
  return call_count
end

---Limits the runs of each black box of a scope.
---@param scope bgi.EvaluationScope
---@param max_call_count integer
function evaluation_cache.limit_calls(scope, max_call_count)
  for _, cache in pairs(scope) do
    cache.max_call_count = max_call_count
  end
end

---Makes the external programs of a scope record their results, and reuse those of an interrupted inference.
---@param scope bgi.EvaluationScope
---@param journal_key string identifies the inference
function evaluation_cache.enable_journals(scope, journal_key)
  for _, cache in pairs(scope) do
    cache.journal_key = journal_key
  end
end

---Removes the journals of a finished inference, and returns the totals over its external programs.
---@param scope bgi.EvaluationScope
---@return table<string, integer> run_counts empty if there is no program
function evaluation_cache.finish(scope)
  local totals = {}
  for _, cache in pairs(scope) do
    for _, journal in pairs(cache.journals) do
      journal:remove()
    end
    cache.journal_key, cache.journals = nil, {}
    for name, count in pairs(cache.run_counts or {}) do
      totals[name] = (totals[name] or 0) + count
    end
  end
  return totals
end

return evaluation_cache
