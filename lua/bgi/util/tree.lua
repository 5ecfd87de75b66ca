-- Trees: a leaf value, or nested plain tables of leaves. Keys are visited in sorted order, so that the order of `pairs`
-- never affects a graph or a file.

local check = require "bgi.util.check"

local tree = {}

local MAX_DEPTH = 64

---@param value any
---@param f fun(leaf: any, path: string): any
---@param path string
---@param depth integer
---@return any
local function map_subtree(value, f, path, depth)
  if type(value) ~= "table" or getmetatable(value) then
    return (f(value, path)) -- no tail call, so that bgi.util.arguments sees the library as the caller
  elseif depth > MAX_DEPTH then
    check.raise_error("a table is nested more than %d deep, or contains itself", MAX_DEPTH)
  end
  local result = {}
  for _, key in ipairs(check.get_sorted_keys(value)) do
    result[key] = map_subtree(value[key], f, depth == 0 and tostring(key) or path .. "." .. tostring(key), depth + 1)
  end
  return result
end

---Maps each leaf and its dotted path through `f`, keeping the structure.
---@param value any
---@param f fun(leaf: any, path: string): any
---@return any
function tree.map(value, f)
  return map_subtree(value, f, "", 0)
end

---Returns the leaves of a tree, and their paths.
---@param value any
---@return any[] leaves
---@return string[] paths
function tree.flatten(value)
  local leaves, paths = {}, {}
  map_subtree(value, function(leaf, path)
    leaves[#paths + 1], paths[#paths + 1] = leaf, path
  end, "", 0)
  return leaves, paths
end

---Returns a tree with the structure of `value` and the given leaves, in the order of `flatten`.
---@param value any
---@param leaves any[]
---@return any
function tree.rebuild(value, leaves)
  local leaf_index = 0
  return map_subtree(value, function()
    leaf_index = leaf_index + 1
    return leaves[leaf_index]
  end, "", 0)
end

---Copies the entries of one table into another, at the top level only.
---@param target table
---@param source table
---@return table target
function tree.merge(target, source)
  for key, value in pairs(source) do
    target[key] = value
  end
  return target
end

return tree
