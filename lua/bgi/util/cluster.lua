-- Distribution of work over the ranks of an MPI job. Every rank runs the whole script, and each function here returns
-- the same values on all ranks. Without an MPI launcher they are plain calls and loops.

local check = require "bgi.util.check"
local ranks = require "bgi.core.ranks"

local cluster = {}

---Items per rank between collectives. A larger value improves load balance, and a smaller one reports progress sooner.
local ITEMS_PER_CHUNK = 8

---The number of MPI ranks that divide the work: 1 without a launcher, and inside the function of `cluster.each`.
---@return integer
function cluster.ranks()
  return ranks.get_count()
end

---Runs `task` standalone on each rank and gathers all results on all ranks. An error on any rank is raised on all.
---@param operation_tag string
---@param task fun(rank: integer): any
---@return any[]
local function run_on_every_rank(operation_tag, task)
  -- The barrier is needed because the task may read a file that rank 0 is writing, or remove one that others read.
  ranks.synchronize(operation_tag)
  local ok, result = ranks.call_standalone(task, ranks.get_index())
  local results = ranks.exchange(operation_tag, { ok, ok and result or not ok and tostring(result) })
  for rank, outcome in ipairs(results) do
    results[rank] = outcome[2]
    if not outcome[1] then
      error(outcome[2], 0)
    end
  end
  return results
end

---Calls `f` on rank 0 only, and broadcasts its results.
---@package
---@param operation_tag string
---@param f function
---@param ... any
---@return any ...
function cluster.run_on_first_rank(operation_tag, f, ...)
  if ranks.get_count() == 1 then
    return f(...)
  end
  local arguments = table.pack(...)
  local results = run_on_every_rank(operation_tag, function(rank)
    return rank == 0 and table.pack(f(table.unpack(arguments, 1, arguments.n)))
  end)[1]
  return table.unpack(results, 1, results.n)
end

---Partitions `items` among the ranks, maps each partition with `f`, and concatenates the results.
---@package
---@param items any[]
---@param f fun(part: any[]): any[]
---@return any[]
function cluster.map_distributed(items, f)
  local rank_count, results = ranks.get_count(), {}
  if rank_count == 1 then
    return f(items)
  end
  ---@param rank integer
  ---@return integer
  local function get_offset(rank)
    return (rank * #items + rank_count - 1) // rank_count
  end
  local parts = run_on_every_rank("map " .. #items, function(rank)
    return f(table.move(items, get_offset(rank) + 1, get_offset(rank + 1), 1, {}))
  end)
  for rank = 0, rank_count - 1 do
    table.move(parts[rank + 1], 1, get_offset(rank + 1) - get_offset(rank), get_offset(rank) + 1, results)
  end
  return results
end

---Iterates over `i, f(i)` for i from 1 to `count`, with the calls distributed among the ranks. `f` must have no side
---effects, and return one value made of numbers, strings, tensors and plain tables.
---@param count integer
---@param f fun(index: integer): any
---@param together? integer the number of initial calls that every rank makes, which may have side effects (0)
---@return fun(): integer?, any
function cluster.each(count, f, together)
  check.value("cluster.each", "the count", count, "integer")
  check.value("cluster.each", "f", f, "function")
  together = check.value("cluster.each", "`together`", together or 0, "integer")
  local index, chunk_offset, chunk_end, results = 0, 0, 0, {}
  ---@param indices integer[]
  ---@return any[]
  local function map_in_place(indices)
    for i = 1, #indices do
      indices[i] = f(indices[i])
    end
    return indices
  end
  return function()
    index = index + 1
    if index > count then
      return nil
    elseif index <= together or ranks.get_count() == 1 then
      return index, f(index)
    elseif index > chunk_end then
      local indices = {}
      chunk_offset, chunk_end = index - 1, math.min(index - 1 + ITEMS_PER_CHUNK * ranks.get_count(), count)
      for i = index, chunk_end do
        indices[i - chunk_offset] = i
      end
      results = cluster.map_distributed(indices, map_in_place)
    end
    return index, results[index - chunk_offset]
  end
end

---Whether calls of a user's function can be distributed, which requires two identical calls to give equal results. A
---function with its own random stream, such as `math.random`, would repeat the same values on every rank.
---@package
---@param call fun(): bgi.Tensor
---@return boolean
function cluster.can_distribute(call)
  return ranks.get_count() > 1 and (call() - call()):norm():item() == 0
end

return check.make_strict("cluster", cluster)
