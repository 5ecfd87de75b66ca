-- Aristoff and Bangerth's benchmark: -div(theta grad u) = 10 on 32x32 cells of the unit square, with u = 0 on its edge.
-- theta is constant on 8x8 blocks, and u is read at 13x13 points.

local bgi = require "bgi"

local sensors = {}
for i = 0, 168 do
  sensors[i + 1] = { (i % 13 + 1) / 14, (i // 13 + 1) / 14 }
end
local membrane = bgi.forward.conduction { size = { 33, 33 }, source = 10, per = "cell", sensors = sensors }

return {
  -- Their log prior, -sum(ln theta)^2 / 8, is a density in theta, which makes ln theta N(4, 2^2).
  prior = {
    latent = 64,
    shape = { 8, 8 },
    field = function(_, latent)
      return bgi.exp(4 + 2 * latent):reshape { 8, 8 }
    end,
  },
  forward = function(theta)
    return membrane(theta:reshape({ 8, 1, 8, 1 }):broadcast({ 8, 4, 8, 4 }):reshape { 32, 32 })
  end,
  noise = bgi.noise.gaussian { sd = 0.05 },
}
