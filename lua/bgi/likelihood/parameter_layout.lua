-- The layout of named unknown parameters in one vector of standard normals. Samplers and checks see only the
-- coordinates of that vector, each with a scalar prior; forward models and fits see the parameters.

local parameter_layout = {}

---@alias bgi.NamedUnknowns { name: string, prior: bgi.Unknown }[]

---Returns the name of one element of an array parameter, such as "gain[2]" or "offset[1,3]".
---@param name string
---@param shape integer[] of the parameter
---@param flat_index integer in row-major order
---@return string
function parameter_layout.format_element_name(name, shape, flat_index)
  local indices, remainder = {}, flat_index - 1
  for axis = #shape, 1, -1 do
    indices[axis], remainder = remainder % shape[axis] + 1, remainder // shape[axis]
  end
  return #shape == 0 and name or ("%s[%s]"):format(name, table.concat(indices, ","))
end

---Returns one scalar unknown for each coordinate.
---@param named_unknowns bgi.NamedUnknowns
---@return bgi.NamedUnknowns
function parameter_layout.list_coordinates(named_unknowns)
  local coordinates = {}
  for _, unknown in ipairs(named_unknowns) do
    for index, prior in ipairs(unknown.prior.elements or { unknown.prior }) do
      local name = parameter_layout.format_element_name(unknown.name, unknown.prior.shape, index)
      table.insert(coordinates, { name = name, prior = prior })
    end
  end
  return coordinates
end

---Returns the value of each parameter by name.
---@param named_unknowns bgi.NamedUnknowns
---@param normals bgi.Tensor one for each coordinate; further elements are ignored
---@return bgi.Parameters
function parameter_layout.compute_values(named_unknowns, normals)
  local parameters, first = {}, 1
  for _, unknown in ipairs(named_unknowns) do
    local prior = unknown.prior
    local last = first + (prior.elements and #prior.elements - 1 or 0)
    local own_normals = prior.elements and normals:slice { first, last }:reshape(prior.shape) or normals:slice(first)
    parameters[unknown.name], first = prior.value(own_normals), last + 1
  end
  return parameters
end

return parameter_layout
