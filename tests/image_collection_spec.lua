-- Patches of many images of unequal size.

local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"

---Each element is 10000 times the image's index plus its own index.
local function make_image(index, rows, columns)
  return 10000 * index + bgi.linspace(1, rows * columns, rows * columns):reshape { rows, columns }
end

local function count_values(tensor, divisor)
  local counts = {}
  for _, value in ipairs(tensor:reshape({ -1 }):totable()) do
    counts[value // divisor] = (counts[value // divisor] or 0) + 1
  end
  return counts
end

local function assert_disjoint(data, divisor)
  local training_values = count_values(data:fields(), divisor)
  for value in pairs(count_values(data:validation(), divisor)) do
    assert.is_nil(training_values[value])
  end
end

describe("patches of a list of images", function()
  it("follow the areas, and a few images each hold out a region", function()
    local data = bgi.dataset({ make_image(1, 10, 30), make_image(2, 45, 20) }, { patch = { 4, 5 }, count = 400 })
    assert.same({ 400, 4, 5 }, data:fields():shape())
    assert.same({ 100 * 20, 300 * 20 }, count_values(data:fields(), 10000))
    assert.equal(2, #count_values(data:validation(), 10000))
    assert_disjoint(data, 1)
  end)

  it("hold out whole images where there are many, or one is too small to split", function()
    local images = {}
    for index = 1, 20 do
      images[index] = make_image(index, 8 + index, 30 - index)
    end
    assert_disjoint(bgi.dataset(images, { patch = { 4, 4 }, count = 200 }), 10000)
    assert_disjoint(bgi.dataset({ make_image(1, 4, 5), images[2] }, { patch = { 4, 4 }, count = 20 }), 10000)
  end)

  it("are the same from a directory, which without `patch` gives a hint", function()
    local directory <close> = shell.make_directory()
    local images = { bgi.rng(1):normal { 12, 20, 3 }, bgi.rng(2):normal { 17, 9, 3 } }
    for index, image in ipairs(images) do
      bgi.save(("%s/%d.npy"):format(directory.path, index), image)
    end
    local options = { patch = { 4, 4 }, count = 30, augment = { "flip_vertical" } }
    local fields = bgi.dataset(directory.path, options):fields()
    assert.same({ 60, 4, 4, 3 }, fields:shape())
    numeric.assert_close(bgi.dataset(images, options):fields(), fields, 0)
    assert(bgi.train_diffusion.trainer { data = bgi.dataset(directory.path, options), widths = { 4 } }:step().loss > 0)
    numeric.assert_fails("takes images of unequal size", function() bgi.dataset(directory.path):validation() end)
  end)

  it("name the image that does not fit", function()
    for pattern, images in pairs {
      ["does not fit in image 2, which is 3x9"] = { bgi.zeros { 9, 9 }, bgi.zeros { 3, 9 } },
      ["image 2 is 9x9x3, expected the channels"] = { bgi.zeros { 9, 9 }, bgi.zeros { 9, 9, 3 } },
      ["image 1 must be"] = { true },
      ["0 images"] = {},
    } do
      numeric.assert_fails(pattern, function() bgi.dataset(images, { patch = { 4, 4 } }):shape() end)
    end
  end)
end)
