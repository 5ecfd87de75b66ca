local bgi = require "bgi"
local inference = require "inference"

local assert_near, assert_error = inference.assert_near, inference.assert_error

local CORRELATIONS = {
  [0.5] = function(d) return bgi.exp(-d) end,
  [1.5] = function(d) return (1 + 3 ^ 0.5 * d) * bgi.exp(-3 ^ 0.5 * d) end,
}

-- The field is B z, so a row of its covariance is B (B' e).
local function assert_covariance(prior, points, lengths, smoothness, tolerance)
  local zeros = bgi.zeros { prior.latent }
  for _, index in ipairs { 1, #points // 2 + 3, #points } do
    local row = bgi.grad(function(latent) return prior:field(latent):reshape { -1 }[index] end)(zeros)
    local covariances = prior:field(row):reshape { -1 }
    local distances = ((points - points[index]) / bgi.tensor(lengths)):norm(2)
    assert_near(CORRELATIONS[smoothness](distances), covariances, tolerance)
    assert_near(1, covariances[index], math.min(tolerance, 0.005))
  end
end

local function list_cells(size)
  local cells = {}
  for i = 1, size[1] do
    for j = 1, size[2] do
      for k = 1, size[3] do
        cells[#cells + 1] = { i, j, k }
      end
    end
  end
  return bgi.tensor(cells)
end

describe("a Matérn prior", function()
  for _, smoothness in ipairs { 0.5, 1.5 } do
    it("has a length for each axis of a 3-D grid, at smoothness " .. smoothness, function()
      for _, grid in ipairs { { size = { 4, 5, 6 }, tolerance = 1e-4 }, { size = { 12, 14, 16 }, tolerance = 0.05 } } do
        local lengths = { 1.5, 6, 3 }
        local prior = bgi.priors.matern { size = grid.size, length = lengths, smoothness = smoothness }
        assert_covariance(prior, list_cells(grid.size), lengths, smoothness, grid.tolerance)
      end
    end)

    it("has the exact covariance on a small mesh, at smoothness " .. smoothness, function()
      local mesh = bgi.disc_mesh { rings = 4 }
      local by_element = bgi.priors.matern { mesh = mesh, length = 0.4, smoothness = smoothness }
      assert_covariance(by_element, mesh.centers, { 0.4, 0.4 }, smoothness, 1e-4)
      local by_node = bgi.priors.matern { mesh = mesh, per = "node", length = { 1, 0.2 }, smoothness = smoothness }
      assert_covariance(by_node, mesh.nodes, { 1, 0.2 }, smoothness, 1e-4)
    end)

    it("approximates the covariance on a large mesh, at smoothness " .. smoothness, function()
      local mesh = bgi.disc_mesh { rings = 24, order = 1 }
      assert.is_true(#mesh.elements > 2048)
      local prior = bgi.priors.matern { mesh = mesh, length = { 0.5, 0.2 }, smoothness = smoothness }
      assert_covariance(prior, mesh.centers, { 0.5, 0.2 }, smoothness, 0.06)
    end)
  end

  it("approximates the covariance at many points in 3-D", function()
    local points = bgi.rng(1):uniform(0, 4, { 3000, 3 })
    local mixture = require "bgi.priors.matern_basis".make_mixture(1.5)
    local latent_count, generate = require "bgi.priors.matern_points" (points, 64, mixture, 1e-6)
    local prior = { latent = latent_count, field = function(_, latent) return generate(latent) end }
    assert_covariance(prior, points, { 1, 1, 1 }, 1.5, 0.05)
  end)

  it("rejects an inconsistent domain", function()
    local mesh, matern = bgi.disc_mesh { rings = 2 }, bgi.priors.matern
    assert_error("but got neither", matern, { length = 1 })
    assert_error("but got both", matern, { length = 1, size = { 4 }, mesh = mesh })
    assert_error("length has 3 values, expected one for each of 2 axes", matern, { length = { 1, 2, 3 }, mesh = mesh })
    assert_error("length%[2%] must be a positive number", matern, { length = { 1, 0 }, size = { 4, 4 } })
    assert_error("per = 'node' requires `mesh`", matern, { length = 1, size = { 4 }, per = "node" })
    assert_error("mean is 3 but the field is", matern, { length = 1, mesh = mesh, mean = bgi.ones { 3 } })
  end)
end)
