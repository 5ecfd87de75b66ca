local bgi = require "bgi"
local fields = require "fields"

describe("diffusion", function()
  local size, length = { 12, 17 }, { 2, 3 }
  local function make_diffusion(time)
    return bgi.forward.diffusion { size = size, length = length, diffusivity = 0.64, time = time }
  end

  it("damps each sine mode at the exact rate of the five-point Laplacian", function()
    local y, x = fields.make_node_coordinates(size, length)
    for _, wave_numbers in ipairs { { 1, 1 }, { 2, 5 }, { 10, 15 } } do
      local mode = bgi.sin(wave_numbers[1] * math.pi * y / 2) * bgi.sin(wave_numbers[2] * math.pi * x / 3)
      local function second_difference(down, across, spacing)
        return (mode:get(2 - down, 2 - across) - 2 * mode:get(2, 2) + mode:get(2 + down, 2 + across)) / spacing ^ 2
      end
      local rate = (second_difference(1, 0, 2 / 11) + second_difference(0, 1, 3 / 16)) / mode:get(2, 2)
      fields.assert_close(mode * math.exp(0.64 * 0.02 * rate), make_diffusion(0.02)(mode), 1e-13)
    end
  end)

  it("zeroes the edge, and takes a batch", function()
    local batch, inside = bgi.rng(1):normal { 3, 12, 17 }, bgi.zeros(size)
    inside:set({ 2, 11 }, { 2, 16 }, 1)
    fields.assert_close(batch * inside, make_diffusion(0)(batch), 1e-13)
    fields.assert_close(0, make_diffusion(0.1)(batch) * (1 - inside), 0)
  end)

  it("has an exact adjoint", function()
    local rng, model = bgi.rng(2), make_diffusion(0.05)
    local u, v = rng:normal(size), rng:normal(size)
    local adjoint = bgi.grad(function(x)
      return (model(x) * v):sum()
    end)(u)
    assert.near((model(u) * v):sum():item(), (u * adjoint):sum():item(), 1e-13)
  end)

  it("rejects wrong shapes and options", function()
    fields.assert_error("must be 12x17, but is 17x12", make_diffusion(1), bgi.ones { 17, 12 })
    fields.assert_error("time must be", make_diffusion, -1)
    fields.assert_error("3 to 4096 nodes", bgi.forward.diffusion, { size = { 2, 9 }, diffusivity = 1, time = 1 })
  end)
end)
