-- The public API: the documented functions reachable from `bgi`, and the types that they reference.

local annotations = require "bgi.cli.annotations"
local bgi = require "bgi"
local check = require "bgi.util.check"

local api = {}

---@class bgi.Entry
---@field name string such as "bgi.forward.radon"
---@field group string such as "bgi.forward"
---@field value any
---@field doc bgi.Doc

---@type bgi.Entry[]
local entries = {}

---@param group string
---@param module table
---@param is_listed table<any, true> a function with two names is listed under the shorter
local function add_entries(group, module, is_listed)
  local modules = {}
  for _, key in ipairs(check.get_sorted_keys(module)) do
    local value, doc = module[key], annotations.find_doc(module[key])
    if doc and doc.text ~= "" and not doc.hidden and not is_listed[value] then
      entries[#entries + 1] = { name = group .. "." .. key, group = group, value = value, doc = doc }
      is_listed[value] = true
    end
    if group == "bgi" and type(value) == "table" then
      modules[#modules + 1] = key
    end
  end
  for _, key in ipairs(modules) do
    add_entries(group .. "." .. key, module[key], is_listed)
  end
end
add_entries("bgi", bgi, {})

---The public functions, by group and then by name.
api.entries = entries

---Whether a class only lists the options of some function, and so is shown with that function.
---@param name string
---@return boolean
function api.is_options(name)
  return name:find "^bgi%..+Options%??$" ~= nil
end

---Returns the types that some entries reference, directly or transitively, sorted by name. Private fields, private
---methods and `(private)` classes are not followed.
---@param root_entries bgi.Entry[]
---@param includes_private? boolean follow `(private)` classes too, which an editor needs to resolve inherited fields
---@return bgi.Doc[]
function api.list_types(root_entries, includes_private)
  local is_referenced, pending = {}, {}
  for i, entry in ipairs(root_entries) do
    pending[i] = entry.doc
  end
  for _, doc in ipairs(pending) do
    table.move(doc.methods or {}, 1, #(doc.methods or {}), #pending + 1, pending)
    for name in table.concat(doc.lines, "\n"):gmatch "bgi%.%u%w*" do
      local type_doc = annotations.types[name]
      if type_doc and not is_referenced[name] and (includes_private or not type_doc.hidden) then
        is_referenced[name], pending[#pending + 1] = true, type_doc
      end
    end
  end
  local types = {}
  for i, name in ipairs(check.get_sorted_keys(is_referenced)) do
    types[i] = annotations.types[name]
  end
  return types
end

---Returns the class of an object, from its metatable's name or else from its methods.
---@param value any
---@return bgi.Doc?
function api.find_class(value)
  local metatable = debug.getmetatable(value) or {}
  if annotations.types[metatable.__name] then
    return annotations.types[metatable.__name]
  elseif type(metatable.__index) == "table" then
    for _, key in ipairs(check.get_sorted_keys(metatable.__index)) do
      local doc = annotations.find_doc(metatable.__index[key])
      if doc and doc.owner then
        return doc.owner
      end
    end
    return metatable.__index ~= value and api.find_class(metatable.__index) or nil
  end
end

---Formats the name of a method, as in "fit:mean".
---@param method bgi.Doc
---@return string
function api.format_method_name(method)
  return method.owner.name:match "%w+$":lower() .. ":" .. method.name
end

---Formats a signature, as in "fit:draws(count?) -> bgi.Tensor".
---@param name string
---@param doc bgi.Doc
---@return string
function api.format_signature(name, doc)
  local params, results = {}, {}
  for _, param in ipairs(doc.params) do
    params[#params + 1] = param.name ~= "self" and param.name .. (param.optional and "?" or "") or nil
  end
  for i, result in ipairs(doc.returns) do
    results[i] = result.type
  end
  local call = ("%s(%s)"):format(name, table.concat(params, ", "))
  return results[1] and call .. " -> " .. table.concat(results, ", ") or call
end

---Lists a function's parameters, with an options table expanded to its fields, and then its described results.
---@param doc bgi.Doc
---@return bgi.DocItem[]
function api.list_details(doc)
  local items = {}
  for _, param in ipairs(doc.params) do
    for _, field in ipairs(api.is_options(param.type) and annotations.list_fields(param.type) or {}) do
      items[#items + 1] = setmetatable({ name = "." .. field.name }, { __index = field })
    end
    items[#items + 1] = param.name ~= "self" and not api.is_options(param.type) and param or nil
  end
  for _, result in ipairs(doc.returns) do
    items[#items + 1] = result.text ~= "" and setmetatable({ name = "->" }, { __index = result }) or nil
  end
  return items
end

return api
