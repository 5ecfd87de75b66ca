-- Models and checkpoints on disk: one safetensors file, with one JSON document under the metadata key "bgi" and,
-- from format 2 on, a checksum of that document and of the tensors under "bgi_checksum".
-- docs/training.md describes the format.

local check = require "bgi.util.check"
local files = require "bgi.io"
local hash = require "bgi.core.hash"
local json = require "bgi.util.json"
local tree = require "bgi.util.tree"

local model_file = {}

local FORMAT = 2

---@param header_text string
---@param tensors table<string, bgi.Tensor>
---@return string
local function compute_checksum(header_text, tensors)
  local items = { header_text } ---@type (string|bgi.Tensor)[]
  for _, name in ipairs(check.get_sorted_keys(tensors)) do
    items[#items + 1] = name
    items[#items + 1] = tensors[name]
  end
  return hash.compute_digest(items)
end

---@package
---@param path string
---@param header table plain data with a `kind`
---@param tensors table a tree of tensors, stored under their dotted paths
function model_file.write(path, header, tensors)
  if not check.value("save", "the path", path, "string"):find "%.safetensors$" then
    check.raise_error("save: the name of a model's file must end in .safetensors, but is '%s'", path)
  end
  local document, named = tree.merge({}, header), {}
  document.format = FORMAT
  tree.map(tensors, function(tensor, name)
    named[name] = tensor
  end)
  local text = json.encode(document)
  files.save(path, { tensors = named, metadata = { bgi = text, bgi_checksum = compute_checksum(text, named) } })
end

---@package
---@param path string
---@return table header
---@return table<string, bgi.Tensor> tensors by dotted path
function model_file.read(path)
  local content = files.load(path)
  local text = type(content) == "table" and type(content.metadata) == "table" and content.metadata.bgi
  if type(text) ~= "string" or type(content.tensors) ~= "table" then
    check.raise_error("%s is not a model that bgi saved; for a PyTorch state dict, see bgi.torch.load", path)
  end
  local header = json.try_decode(text --[[@as string]])
  if type(header) ~= "table" or math.type(header.format) ~= "integer" or type(header.kind) ~= "string" then
    check.raise_error("%s is damaged: its description cannot be read", path)
  elseif header.format > FORMAT then
    check.raise_error("%s has format %s, from a newer bgi; this one reads up to format %d", path, header.format, FORMAT)
  end
  local checksum = content.metadata.bgi_checksum
  if (checksum or header.format ~= 1) and checksum ~= compute_checksum(text --[[@as string]], content.tensors) then
    check.raise_error("%s is damaged: its contents do not match its checksum", path)
  end
  return header, content.tensors
end

---@package
---@param tensors table<string, bgi.Tensor>
---@param prefix string
---@return table<string, bgi.Tensor> group those under the prefix, without it
function model_file.get_group(tensors, prefix)
  local group = {}
  for name, tensor in pairs(tensors) do
    if name:sub(1, #prefix + 1) == prefix .. "." then
      group[name:sub(#prefix + 2)] = tensor
    end
  end
  return group
end

return model_file
