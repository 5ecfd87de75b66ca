-- A model on a UM-Bridge server (protocol 1.0), as a black box. An input on which the model fails or times out has no
-- result, which a sampler rejects. A request that the server rejects, or a lost connection, is an error.

local arrays = require "bgi.tensor.arrays"
local black_box = require "bgi.operators.black_box"
local check = require "bgi.util.check"
local http = require "bgi.core.http"
local json = require "bgi.util.json"
local ops = require "bgi.tensor"
local progress = require "bgi.util.progress"
local tree = require "bgi.util.tree"

local SETTINGS = {
  query_timeout_s = 60, -- of the requests that describe the model
  max_initial_failures = 12, -- before any success; the model is then considered broken
  max_quoted_bytes = 240,
}

---@class (private) bgi.UmbridgeModel
---@field client userdata
---@field options bgi.UmbridgeOptions
---@field input_sizes integer[]
---@field output_sizes integer[]
---@field failure_count integer
---@field has_succeeded table<string, boolean> by endpoint
local Model = {}
Model.__index = Model

---@param endpoint string
---@param format string
---@param ... any
function Model:raise_error(endpoint, format, ...)
  local url = self.options.url:gsub("//[^/]*@", "//") -- without a password
  check.raise_error("umbridge: %s/%s %s", url, endpoint, format:format(...))
end

---@param endpoint string
---@param fields? table of the request, beside the model's name and configuration; nil for a GET request
---@param timeout_s? number
---@return table? response
---@return string? failure of the model
function Model:send_request(endpoint, fields, timeout_s)
  local body = fields and json.encode(tree.merge({ name = self.options.name, config = self.options.config }, fields))
  local status, text, has_timed_out = http.request(self.client, endpoint, body, timeout_s)
  if has_timed_out then
    return nil, ("did not answer within %g s"):format(timeout_s)
  elseif not status then
    self:raise_error(endpoint, "cannot be reached: %s", text)
  end
  local is_json, response = pcall(json.decode, text)
  if status == 200 and is_json and type(response) == "table" and not response.error then
    return response
  end
  local failure = ("answered with status %d: %s"):format(status, text:sub(1, SETTINGS.max_quoted_bytes):gsub("%c", " "))
  if status ~= 200 and status < 500 then
    self:raise_error(endpoint, "%s%s", failure, status // 100 == 3 and "; redirects are not followed" or "")
  end
  return nil, failure -- which includes Python's NaN and Infinity, since they are not JSON
end

---Returns one table of a response that describes the server or the model.
---@param endpoint string
---@param key string
---@return table
function Model:query(endpoint, key)
  local response, failure = self:send_request(endpoint, endpoint ~= "Info" and {} or nil, SETTINGS.query_timeout_s)
  if not (response and type(response[key]) == "table") then
    self:raise_error(endpoint, "%s", failure or ("answered without '%s'"):format(key))
  elseif endpoint == "Info" and response.protocolVersion ~= 1 then
    self:raise_error(endpoint, "has protocolVersion %s, expected 1.0", response.protocolVersion)
  end
  return assert(response)[key]
end

---@param endpoint "Evaluate"|"Gradient"
---@param fields table
---@param sizes integer[] of the vectors in the output
---@return bgi.Tensor? output the vectors concatenated, or nil if the model failed
function Model:compute_output(endpoint, fields, sizes)
  local response, failure = self:send_request(endpoint, fields, self.options.timeout_s)
  if not response then
    self.failure_count = self.failure_count + 1
    if not self.has_succeeded[endpoint] and self.failure_count >= SETTINGS.max_initial_failures then
      self:raise_error(endpoint, "has failed on every input so far, and last %s", failure)
    elseif self.failure_count == 1 then
      progress.note("umbridge: %s %s", endpoint, failure)
    end
    return nil
  end
  local vectors, elements = endpoint == "Gradient" and { response.output } or response.output, {}
  for index, size in ipairs(sizes) do
    local vector = type(vectors) == "table" and vectors[index]
    if type(vector) ~= "table" or #vector ~= size then
      self:raise_error(endpoint, "answered without the %d numbers of output %d", size, index)
    end
    for _, element in ipairs(vector --[[@as table]]) do
      elements[#elements + 1] = type(element) == "number" and element or 0 / 0 -- null is JSON's NaN
    end
  end
  self.has_succeeded[endpoint] = true
  return ops.tensor(elements)
end

---@param leaves bgi.Tensor[]
---@return number[][]? input nil if an element is not finite, which JSON cannot express
function Model:encode_input(leaves)
  local vectors, sizes, is_finite = {}, {}, true
  for index, leaf in ipairs(leaves) do
    vectors[index], sizes[index] = leaf:reshape { -1 }:totable(), leaf:count()
    is_finite = is_finite and arrays.is_all_finite(leaf)
  end
  if not check.are_shapes_equal(sizes, self.input_sizes) then
    local message = "umbridge: the arguments have { %s } elements, but the inputs of '%s' have { %s }"
    check.raise_error(message, table.concat(sizes, ", "), self.options.name, table.concat(self.input_sizes, ", "))
  end
  return is_finite and vectors or nil
end

---The server differentiates one output with respect to one input in each request.
---@param leaves bgi.Tensor[]
---@param output_gradient bgi.Tensor flat
---@return bgi.Tensor[]? gradients
function Model:compute_gradients(leaves, output_gradient)
  local input, gradients = self:encode_input(leaves), {}
  for input_index, leaf in ipairs(leaves) do
    local total, offset = ops.zeros { leaf:count() }, 0
    for output_index, size in ipairs(self.output_sizes) do
      local sensitivity = output_gradient:slice { offset + 1, offset + size }
      local fields = { input = input, inWrt = input_index - 1, outWrt = output_index - 1, sens = sensitivity:totable() }
      local term = input and arrays.is_all_finite(sensitivity) and self:compute_output("Gradient", fields, { #total })
      if not term then
        return nil
      end
      total, offset = total + term, offset + size
    end
    gradients[input_index] = total:reshape(leaf:shape())
  end
  return gradients
end

---@param options bgi.UmbridgeOptions
---@return bgi.UmbridgeModel
local function connect_model(options)
  if not options.url:find "^https?://[^/%s%c?#][^%s%c?#]*$" then
    check.raise_error("umbridge: url must be like 'http://localhost:4242', but is '%s'", options.url)
  end
  options.url = options.url:gsub("/+$", "")
  local model = { client = http.create_client(options.url, options.proxy), options = options }
  model.failure_count, model.has_succeeded = 0, {}
  local self = setmetatable(model, Model)
  local names = {}
  for index, name in ipairs(self:query("Info", "models")) do
    names[index] = tostring(name)
  end
  options.name = check.choice("umbridge", "name", options.name or #names == 1 and names[1] or nil, names)
  self.input_sizes = check.value("umbridge", "the server's inputSizes", self:query("InputSizes", "inputSizes"), "shape")
  self.output_sizes = self:query("OutputSizes", "outputSizes")
  check.value("umbridge", "the server's outputSizes", self.output_sizes, "shape")
  return self
end

---@class bgi.UmbridgeOptions
---@field url string of the server, which is the only address contacted
---@field name? string of the model (default: the server's only one)
---@field config? table the model's configuration, sent with every request
---@field shape? integer[] of the result (default: a vector of the outputs, concatenated)
---@field timeout_s? number seconds after which an evaluation has failed (default: no limit)
---@field proxy? string the URL of a proxy to use; those of the environment are ignored

---A model on a UM-Bridge server, as a black box with one argument for each input, and a gradient if the server has one.
---@param options bgi.UmbridgeOptions
---@return fun(...: any): bgi.Tensor
local function umbridge(options)
  options = check.options("umbridge", options, {
    url = { "string", required = true },
    name = { "string" },
    config = { "table", {} },
    shape = { "shape" },
    timeout_s = { "positive" },
    proxy = { "string" },
  })
  local model, output_count = connect_model(options), 0
  for _, size in ipairs(model.output_sizes) do
    output_count = output_count + size
  end
  local shape = options.shape or { output_count }
  if arrays.count_elements(shape) ~= output_count then
    local message = "umbridge: shape is %s, but the outputs of '%s' have %d elements"
    check.raise_error(message, check.format_shape(shape), options.name, output_count)
  end
  return black_box {
    shape = shape,
    run = function(...)
      local input = model:encode_input((tree.flatten { ... }))
      local output = input and model:compute_output("Evaluate", { input = input }, model.output_sizes)
      return output and output:reshape(shape)
    end,
    adjoint = model:query("ModelInfo", "support").Gradient == true and function(...)
      local leaves = tree.flatten { ... }
      local output_gradient = table.remove(leaves):reshape { -1 }
      return model:compute_gradients(leaves, output_gradient)
    end or nil,
  }
end

return umbridge
