local bgi = require "bgi"
local numeric = require "numeric"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails
local FIXTURES = require("bgi.util.installation").get_path "tests/fixtures/"

-- The defining sum along the first axis of a length x lines x 2 tensor.
local function compute_direct_transform(z, origin)
  local indices = bgi.arange(0, #z - 1) - (origin or 0)
  local angles = indices:reshape { -1, 1 } * indices % #z * (2 * math.pi / #z)
  local cosines, sines, real, imaginary = bgi.cos(angles), bgi.sin(angles), z:slice({}, {}, 1), z:slice({}, {}, 2)
  return bgi.complex(bgi.matmul(cosines, real) + bgi.matmul(sines, imaginary),
    bgi.matmul(cosines, imaginary) - bgi.matmul(sines, real))
end

describe("a stencil with a large kernel", function()
  local fft_convolution = require "bgi.tensor.fft_convolution"
  local rng = bgi.rng(1)

  it("equals the direct sum, for signals, images with channels, and volumes", function()
    for _, case in ipairs { { { 600 }, { 151 } }, { { 61, 70, 2 }, { 31, 27 } }, { { 20, 21, 22 }, { 11, 9, 13 } } } do
      local field, weights, rank = rng:normal(case[1]), rng:normal(case[2]), #case[2]
      assert.is_true(fft_convolution.is_preferred(field, weights))
      local widths, ranges, corner = {}, {}, {}
      for axis, side in ipairs(case[2]) do
        widths[axis], ranges[axis], corner[axis] = { side // 2, side // 2 }, { axis + 1, axis + side }, axis + 1
      end
      local neighbors = bgi.pad(field, widths):slice(table.unpack(ranges)):reshape { weights:count(), -1 }
      local actual = bgi.stencil(field, weights, { spatial_rank = rank }):slice(table.unpack(corner)):reshape { -1 }
      assert_close(bgi.matmul(weights:reshape { -1 }, neighbors), actual)
    end
  end)

  it("has the gradients of a bilinear map, with any border", function()
    local field, weights, cotangent = rng:normal { 60, 60 }, rng:normal { 31, 31 }, rng:normal { 60, 60 }
    local function compute_loss(inputs)
      return (bgi.stencil(inputs[1], inputs[2], { border = "periodic" }) * cotangent):sum()
    end
    local gradients = bgi.grad(compute_loss) { field, weights }
    assert_close(compute_loss { field, weights }, (gradients[1] * field):sum())
    assert_close(compute_loss { field, weights }, (gradients[2] * weights):sum())
    assert_close(field:sum() * weights:sum(), bgi.stencil(field, weights, { border = "periodic" }):sum())
  end)

  it("keeps sums nonnegative, float32 accurate, and NaN local", function()
    local field, weights = bgi.zeros({ 90, 90 }, "float32"):set(1, 1, 1e7):set(60, 60, 1),
      bgi.ones({ 31, 31 }, "float32")
    assert.is_true(fft_convolution.is_preferred(field, weights))
    local result = bgi.stencil(field, weights)
    assert.same({ "float32", 0 }, { result:dtype(), result:min():item() })
    assert_close(1, result:get(50, 50), 1e-6)
    result = bgi.stencil(field:set(1, 1, 0 / 0), weights)
    assert.same({ 1, 1 }, { bgi.isnan(result):get(16, 16), result:get(50, 50) })
  end)
end)

describe("the Fourier transform", function()
  it("equals the defining sum at every kind of length, on every instruction set", function()
    for _, length in ipairs { 1, 2, 3, 4, 5, 7, 8, 11, 12, 49, 61, 64, 67, 121, 134, 180, 230, 257 } do
      local z = bgi.rng(length):normal { length, 11, 2 }
      local expected, label = compute_direct_transform(z), "length " .. length
      numeric.run_for_each_isa(function()
        assert_close(expected, bgi.fft(z, { axes = 1 }), 1e-13, label)
        assert_close(expected, bgi.fft(z:transpose { 2, 1, 3 }, { axes = -1 }):transpose { 2, 1, 3 }, 1e-13, label)
        assert_close(expected, bgi.fft(z:cast "float32", { axes = 1 }), 2e-6, label)
        assert_close(z, bgi.ifft(expected, { axes = 1 }), 1e-13, label)
      end)
    end
  end)

  it("transforms up to three axes by default, centered and unitary on request", function()
    local z = bgi.rng(1):normal { 5, 6, 7, 2 }
    for _, is_centered in ipairs { false, true } do
      local expected = z
      for _ = 1, 3 do
        local origin = is_centered and #expected // 2 or 0
        local transformed = compute_direct_transform(expected:reshape { #expected, -1, 2 }, origin)
        expected = transformed:reshape(expected:shape()):transpose { 2, 3, 1, 4 }
      end
      assert_close(expected, bgi.fft(z, { centered = is_centered }))
      assert_close(expected / math.sqrt(210), bgi.fft(z, { centered = is_centered, unitary = true }))
      assert_close(z, bgi.ifft(expected, { centered = is_centered }))
      assert_close(z, bgi.ifft(expected / math.sqrt(210), { centered = is_centered, unitary = true }))
    end
  end)

  it("maps a long harmonic to one frequency", function()
    for _, length in ipairs { 8192, 10007 } do
      local angles = bgi.arange(0, length - 1) * 1234 % length * (2 * math.pi / length)
      local expected = bgi.zeros { length, 2 }:set(1235, 1, length)
      assert_close(expected, bgi.fft(bgi.complex(bgi.cos(angles), bgi.sin(angles))), 1e-14)
    end
  end)

  it("gives identical results at any thread count and batch size", function()
    local batch = bgi.rng(1):normal { 9, 67, 60, 2 }
    local expected = numeric.run_with_threads(1, function() return bgi.fft(batch[9]) end)
    local actual = numeric.run_with_threads(3, function() return bgi.compile(bgi.fft)(bgi.each(batch)) end)
    assert_close(expected, actual[9], 0)
  end)

  it("rejects real tensors and invalid axes", function()
    assert_fails("z is 4x4, expected complex numbers", function() bgi.fft(bgi.ones { 4, 4 }) end)
    assert_fails("4x3 has no axis 3", function() bgi.fft(bgi.ones { 4, 3, 2 }, { axes = 3 }) end)
    assert_fails("axis 2 is repeated", function() bgi.ifft(bgi.ones { 4, 3, 2 }, { axes = { 2, -1 } }) end)
    assert_fails("axes must list", function() bgi.fft(bgi.ones { 2, 2, 2, 2, 2 }) end)
    assert_fails("axes must list", function() bgi.fft(bgi.ones { 2 }) end)
  end)
end)

describe("complex tensors", function()
  it("are constructed, conjugated and multiplied with broadcasting", function()
    local z = bgi.complex(bgi.tensor { 1, 3 }, 2)
    assert.same({ { 1, -2 }, { 3, -2 } }, bgi.conjugate(z):totable())
    assert.same({ { -6, 13 }, { 2, 23 } }, bgi.complex_multiply(z, bgi.complex(4, 5)):totable())
    assert.same({ { { -3, 4 }, { -1, 8 } }, { { -1, 8 }, { 5, 12 } } },
      bgi.complex_multiply(z:reshape { 2, 1, 2 }, z):totable())
    assert.equal("float32", bgi.complex(bgi.ones({ 3 }, "float32")):dtype())
    assert_fails("3x2 and 2x2", function() bgi.complex_multiply(bgi.ones { 3, 2 }, z) end)
  end)

  it("load from NumPy's and MATLAB's files, and have NumPy's transform", function()
    local arrays = bgi.load(FIXTURES .. "fourier.npz")
    assert.same({ 3, 67, 4, 2 }, arrays.z:shape())
    assert_close(arrays.parts:transpose { 2, 3, 4, 1 }, arrays.z, 0)
    assert_close(arrays.z, arrays.column_major, 0)
    assert_close(arrays.z, arrays.big_endian, 0)
    assert.equal("float32", arrays.big_endian:dtype())
    assert_close(arrays.z, bgi.io.array(bgi.load(FIXTURES .. "fourier.mat")), 0)
    assert_close(arrays.z, bgi.io.array(bgi.load(FIXTURES .. "fourier.mat:z")), 0)
    assert_close(arrays.transform, bgi.fft(arrays.z), 1e-14)
  end)
end)

describe("complex noise", function()
  it("has the stated SD in each part", function()
    local noise = bgi.noise.complex { sd = bgi.tensor { 1, 3, 5 } }
    local draws = noise:add(bgi.zeros { 4000, 3, 2 }, bgi.rng(1))
    assert_close({ { 1, 1 }, { 3, 3 }, { 5, 5 } }, draws:sd(1), 0.04)
    assert_fails("3x3, expected complex", function() noise:add(bgi.zeros { 3, 3 }, bgi.rng(1)) end)
  end)
end)
