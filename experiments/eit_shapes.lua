-- Image operations on the objects of eit.lua. Each object is its own mask over the tank's bounding box, so that
-- smoothing never bridges the gap between two objects, which the data resolve far better than their outlines.

local bgi = require "bgi"

local SIZE = 80
local MIN_RADIUS, MAX_EXTENT = 0.06, 0.96 -- a smaller object is removed, and any part beyond that radius
local THRESHOLD_STEP_COUNT = 12

local shapes = { SIZE = SIZE }

---@alias EitShape { class: integer, mask: bgi.Tensor }

shapes.X = ((2 * bgi.arange(1, SIZE) - 1) / SIZE - 1):broadcast { SIZE, SIZE }
shapes.Y = -shapes.X:transpose()
local IS_ALLOWED = bgi.less(shapes.X ^ 2 + shapes.Y ^ 2, MAX_EXTENT ^ 2)

---@param image bgi.Tensor square, with or without channels
---@param size integer
---@return bgi.Tensor
function shapes.resize_image(image, size)
  local positions = (bgi.arange(1, size) - 0.5) * (#image / size) + 0.5
  return bgi.interpolate(image, positions:reshape { -1, 1 }, positions, { method = "linear", border = "edge" })
end

---@param draw bgi.Tensor of the network, rows x columns x classes
---@return bgi.Tensor masks classes x rows x columns
function shapes.convert_draw(draw)
  return bgi.clamp(shapes.resize_image(bgi.blur(draw, 1), SIZE), 0, 1):transpose { 3, 1, 2 }
end

---@param masks bgi.Tensor|bgi.Tensor[] of plastic and of metal
---@return EitShape[] shape_list one for each class
function shapes.list_classes(masks)
  return { { class = 1, mask = masks[1] }, { class = 2, mask = masks[2] } }
end

---@param mask bgi.Tensor
---@return bgi.Tensor gradient 2 x rows x columns: down, and across
function shapes.compute_gradient(mask)
  return bgi.stack { bgi.stencil(mask, { { -0.5 }, { 0 }, { 0.5 } }), bgi.stencil(mask, { { -0.5, 0, 0.5 } }) }
end

---Returns the 4-connected components of the pixels above 1/2 that are large enough to be objects.
---@param mask bgi.Tensor
---@return bgi.Tensor[] indicators
local function find_components(mask)
  local is_unvisited, components = (bgi.greater(mask, 0.5) * IS_ALLOWED):reshape({ -1 }):totable(), {}
  local steps = { -1, 1, -SIZE, SIZE } -- no allowed pixel is on the image's edge
  for seed = 1, SIZE * SIZE do
    if is_unvisited[seed] == 1 then
      local pixels = { seed }
      is_unvisited[seed] = 0
      for _, pixel in ipairs(pixels) do
        for _, step in ipairs(steps) do
          if is_unvisited[pixel + step] == 1 then
            is_unvisited[pixel + step], pixels[#pixels + 1] = 0, pixel + step
          end
        end
      end
      if #pixels > math.pi * (MIN_RADIUS * SIZE / 2) ^ 2 then
        local indicator = bgi.zeros { SIZE * SIZE }
        for _, pixel in ipairs(pixels) do
          indicator:set(pixel, 1)
        end
        components[#components + 1] = indicator:reshape { SIZE, SIZE }
      end
    end
  end
  return components
end

-- Blurs one component of a mask, and returns the antialiased level set that encloses the same area.
local smooth_component = bgi.compile(function(mask, indicator, sd)
  local component = mask * bgi.greater(bgi.stencil(indicator, bgi.ones { 3, 3 }), 0)
  local blurred = bgi.blur(component, sd * SIZE / 2, { radius = SIZE // 5, border = "zero" })
  local slope, level, result = shapes.compute_gradient(blurred):norm(1) + 1e-6, 0.5, nil
  for step = 1, THRESHOLD_STEP_COUNT do -- bisection
    result = bgi.clamp((blurred - level) / slope + 0.5, 0, 1)
    level = level + bgi.sign(result:sum() - component:sum()) / 2 ^ (step + 1)
  end
  return result
end)

---Splits shapes into connected objects, and smooths each one's outline.
---@param shape_list EitShape[]
---@param sd number of the blur, relative to the tank's radius
---@return EitShape[]
function shapes.smooth_shapes(shape_list, sd)
  local results = {}
  for class, mask in ipairs(shapes.merge_classes(shape_list)) do
    for _, indicator in ipairs(find_components(mask)) do
      results[#results + 1] = { class = class, mask = smooth_component(mask, indicator, sd) }
    end
  end
  return results
end

---@param shape_list EitShape[]
---@return bgi.Tensor[] masks of plastic and of metal
function shapes.merge_classes(shape_list)
  local masks = { bgi.zeros { SIZE, SIZE }, bgi.zeros { SIZE, SIZE } }
  for _, shape in ipairs(shape_list) do
    masks[shape.class] = bgi.minimum(masks[shape.class] + shape.mask, 1)
  end
  return masks
end

---@param mask bgi.Tensor
---@return number radius of the disc with the mask's area, relative to the tank's
function shapes.compute_radius(mask)
  return math.sqrt(4 * mask:mean():item() / math.pi)
end

---@param mask bgi.Tensor
---@return number perimeter relative to the tank's radius
function shapes.compute_perimeter(mask)
  return shapes.compute_gradient(mask):norm(1):sum():item() * 2 / SIZE
end

---@param shape_list EitShape[]
---@return number area where objects overlap each other or the wall
function shapes.compute_overlap(shape_list)
  local total = 1 - IS_ALLOWED
  for _, shape in ipairs(shape_list) do
    total = total + shape.mask
  end
  return 4 * bgi.maximum(total - 1, 0):mean():item()
end

return shapes
