-- The networks of the benchmarks, layer for layer as the peers have them.

local nn = require("bgi").nn

local networks = { LATENT = 32 }

---@param layers bgi.Layer[]
---@param ... bgi.Layer
local function append(layers, ...)
  table.move({ ... }, 1, select("#", ...), #layers + 1, layers)
end

---@param side integer
---@param widths integer[]
---@return bgi.Layer
function networks.decoder(side, widths)
  local start = side >> #widths - 1
  local layers = { nn.dense(start * start * widths[1]), nn.leaky_relu(0.2), nn.reshape { start, start, widths[1] } }
  for i = 2, #widths do
    append(layers, nn.upsample(), nn.conv(widths[i]), nn.leaky_relu(0.2))
  end
  append(layers, nn.conv(1), nn.tanh())
  return nn.sequential(layers)
end

---@param widths integer[]
---@return bgi.Layer
function networks.unet(widths)
  local layers = { nn.conv(widths[1]), nn.elu() }
  for i = 2, #widths do
    append(layers, nn.keep("skip" .. i - 1), nn.downsample())
    append(layers, nn.conv(widths[i]), nn.instance_norm { condition = "z" }, nn.elu())
  end
  for i = #widths - 1, 1, -1 do
    append(layers, nn.upsample(), nn.concat("skip" .. i))
    append(layers, nn.conv(widths[i]), nn.instance_norm { condition = "z" }, nn.elu())
  end
  append(layers, nn.conv(1), nn.tanh())
  return nn.sequential(layers)
end

---@param widths integer[]
---@param conditional? boolean
---@return bgi.Layer
function networks.critic(widths, conditional)
  local layers = { conditional and nn.concat "y" or nil }
  for i, width in ipairs(widths) do
    layers[#layers + 1] = i > 1 and nn.downsample() or nil
    append(layers, nn.conv(width))
    layers[#layers + 1] = conditional and nn.layer_norm { affine = false } or nil
    append(layers, conditional and nn.elu() or nn.leaky_relu(0.2))
  end
  append(layers, nn.dense(128), nn.leaky_relu(0.2), nn.dense(1))
  return nn.sequential(layers)
end

return networks
