-- The networks of bench/oracles/pytorch.py, for the widths of the DCGAN generator's hidden layers.

local nn = require "bgi".nn

return function(widths)
  local dcgan = { nn.reshape { 1, 1, widths[1] > 4 and 100 or 5 } }
  for index, width in ipairs(widths) do
    local options = { kernel = 4, stride = index == 1 and 1 or 2, padding = index == 1 and 0 or 1, bias = false }
    table.move({ nn.conv_transposed(width, options), nn.batch_norm(), nn.relu() }, 1, 3, #dcgan + 1, dcgan)
  end
  table.move({ nn.conv_transposed(3, { kernel = 4, stride = 2, bias = false }), nn.tanh() }, 1, 2, #dcgan + 1, dcgan)
  return {
    dcgan = nn.sequential(dcgan),
    reshaping = nn.sequential {
      nn.dense(24), nn.batch_norm(), nn.gelu(), nn.reshape { 2, 3, 4 }, nn.upsample(),
      nn.conv(3), nn.instance_norm(), nn.elu(),
      nn.conv_transposed(1, { stride = 2 }),
    },
    flattening = nn.sequential {
      nn.conv(3, { kernel = 4, stride = 2 }), nn.leaky_relu(), nn.downsample(),
      nn.reshape { 18 }, nn.layer_norm(), nn.silu(),
      nn.dense(12), nn.reshape { 3, 2, 2 }, nn.conv(8, { kernel = 1 }), nn.pixel_shuffle(), nn.dense(2),
    },
    explicit = nn.sequential {
      nn.dense(24), nn.reshape { 2, 3, 4 }, nn.relu(), nn.transpose { 2, 3, 1 }, nn.conv(3),
      nn.transpose { 3, 1, 2 }, nn.tanh(), nn.dense(2),
    },
    residual = nn.sequential {
      nn.conv(2, { kernel = 1 }), nn.reshape { 12 }, nn.residual { nn.dense(5), nn.tanh(), nn.dense(12) },
      nn.batch_norm(), nn.reshape { 3, 2, 2 }, nn.sigmoid(), nn.conv(3, { kernel = 1 }),
    },
  }
end
