-- Random targets for eit.lua: one to five separate objects of plastic or metal, in a tank of radius 1.

local bgi = require "bgi"
local Instrument = require "eit_instrument"
local protocol = require "eit_protocol"
local tank = require "eit_tank"

local OBJECT_COUNTS = { 1, 2, 2, 2, 3, 3, 3, 4, 4, 5 } -- equally likely
local MIN_RADIUS, MAX_RADIUS = 0.13, 0.35 -- of the disc with an object's area
local MAX_EXTENT, PLACEMENT_ATTEMPT_COUNT, COLLISION_GRID_SIZE = 0.92, 30, 48
local MIN_METAL_RESISTIVITY, MAX_METAL_RESISTIVITY = 0.002, 0.1
local PLASTIC, METAL, METAL_PROBABILITY = 1, 2, 0.45

local targets = { DRIFT_SD = 0.04 } -- of the logarithm of the water's resistivity

---@class EitObject
---@field polygons bgi.Tensor[] whose union it is, each with a vertex in each row
---@field class integer 1 for plastic, or 2 for metal
---@field resistivity number if it is metal

---@param angles bgi.Tensor
---@param x_radius number|bgi.Tensor
---@param y_radius number|bgi.Tensor
---@return bgi.Tensor vertices
local function make_polygon(angles, x_radius, y_radius)
  return bgi.stack({ x_radius * bgi.cos(angles), y_radius * bgi.sin(angles) }):transpose()
end

local CIRCLE_ANGLES = bgi.arange(1, 32) * (math.pi / 16)
local CIRCLE, SQUARE = make_polygon(CIRCLE_ANGLES, 1, 1), bgi.tensor { { 1, 1 }, { -1, 1 }, { -1, -1 }, { 1, -1 } }

---@param rng bgi.Rng
---@return bgi.Tensor[]
local function draw_disc(rng)
  return { CIRCLE * bgi.tensor { 1, math.min(rng:uniform(0.35, 2), 1) } }
end

---@param rng bgi.Rng
---@return bgi.Tensor[]
local function draw_rectangle(rng)
  return { SQUARE * bgi.tensor { 1, math.min(rng:uniform(0.2, 1.4), 1) } }
end

---@param rng bgi.Rng
---@return bgi.Tensor[]
local function draw_convex_polygon(rng)
  local count = math.max(rng:integer(2, 6), 3)
  local angles = (bgi.arange(1, count) + rng:uniform(0, 0.3) * rng:uniform(-1, 1, { count })) * (2 * math.pi / count)
  return { make_polygon(angles, 1, rng:uniform(0.6, 1)) }
end

---A cross, a T or an L.
---@param rng bgi.Rng
---@return bgi.Tensor[]
local function draw_two_bars(rng)
  local width, length, offset_count = rng:uniform(0.2, 0.45), rng:uniform(0.7, 1), rng:integer(0, 2)
  local bar = offset_count == 0 and rng:uniform() < 0.5 and CIRCLE or SQUARE
  local offset = bgi.tensor { offset_count > 0 and 1 - width or 0, offset_count > 1 and length - width or 0 }
  return { bar * bgi.tensor { 1, width } - offset * bgi.tensor { 0, 1 },
    bar * bgi.tensor { width, length } + offset * bgi.tensor { 1, 0 } }
end

---A star, a smooth lobed shape, or a sector of a ring.
---@param rng bgi.Rng
---@return bgi.Tensor[]
local function draw_concave_shape(rng)
  if rng:uniform() < 0.4 then
    local arc = make_polygon(bgi.linspace(-1, 1, 16) * rng:uniform(1.2, 2.7), 1, 1)
    return { bgi.concat { arc, bgi.flip(arc, 1) * rng:uniform(0.05, 0.65) } }
  end
  local lobes = rng:uniform(0.1, 0.4) * bgi.cos(rng:integer(2, 5) * CIRCLE_ANGLES)
  local radii = 1 + lobes + rng:uniform(0, 0.2) * bgi.cos(rng:integer(2, 3) * CIRCLE_ANGLES + rng:uniform(0, 7))
  return { make_polygon(CIRCLE_ANGLES, radii, radii) }
end

local SHAPES = { -- equally likely
  draw_disc, draw_disc, draw_disc, draw_rectangle, draw_rectangle, draw_convex_polygon, draw_convex_polygon,
  draw_two_bars, draw_concave_shape,
}

---@param polygons bgi.Tensor[]
---@param matrix bgi.Tensor multiplies the vertices from the right
---@param offset bgi.Tensor|number
---@return bgi.Tensor[]
local function transform_polygons(polygons, matrix, offset)
  local results = {}
  for index, vertices in ipairs(polygons) do
    results[index] = bgi.matmul(vertices, matrix) + offset
  end
  return results
end

---@param angle number anticlockwise
---@return bgi.Tensor
local function make_rotation(angle)
  return bgi.tensor { { math.cos(angle), math.sin(angle) }, { -math.sin(angle), math.cos(angle) } }
end

---@param image bgi.Tensor over the tank's bounding box
---@param polygons bgi.Tensor[]
---@param value number
---@return bgi.Tensor image
local function fill_polygons(image, polygons, value)
  for _, vertices in ipairs(polygons) do
    bgi.draw.polygon(image, { vertices = vertices, value = value, pixel_size = 2 / #image })
  end
  return image
end

---Returns the polygons at a random pose that touches no occupied pixel, and marks their pixels; or else nil.
---@param polygons bgi.Tensor[]
---@param is_occupied bgi.Tensor
---@param rng bgi.Rng
---@return bgi.Tensor[]?
local function insert_object(polygons, is_occupied, rng)
  local shape = is_occupied:shape()
  local area = 16 * fill_polygons(bgi.zeros(shape), transform_polygons(polygons, bgi.eye(2) / 2, 0), 1):mean():item()
  local scale = rng:uniform(MIN_RADIUS, MAX_RADIUS) * math.sqrt(math.pi / area)
  for _ = 1, PLACEMENT_ATTEMPT_COUNT do
    local moved = transform_polygons(polygons, scale * make_rotation(rng:uniform(0, 2 * math.pi)),
      rng:uniform(-0.8, 0.8, { 2 }))
    if bgi.concat(moved):norm(2):max():item() < MAX_EXTENT then
      local footprint = bgi.greater(fill_polygons(bgi.zeros(shape), moved, 1), 0)
      if (footprint * is_occupied):max():item() == 0 then
        is_occupied:set({}, {}, is_occupied + footprint)
        return moved
      end
    end
  end
  return nil
end

---@param rng bgi.Rng
---@return EitObject[]
function targets.draw_objects(rng)
  local objects, is_occupied = {}, bgi.zeros { COLLISION_GRID_SIZE, COLLISION_GRID_SIZE }
  local count = OBJECT_COUNTS[rng:integer(1, #OBJECT_COUNTS)]
  while #objects < count do
    local polygons = insert_object(SHAPES[rng:integer(1, #SHAPES)](rng), is_occupied, rng)
    objects[#objects + 1] = polygons and {
      polygons = polygons,
      class = rng:uniform() < METAL_PROBABILITY and METAL or PLASTIC,
      resistivity = MIN_METAL_RESISTIVITY * (MAX_METAL_RESISTIVITY / MIN_METAL_RESISTIVITY) ^ rng:uniform(),
    }
    count = (polygons or #objects == 0 or rng:uniform() < 0.8) and count or #objects -- the tank may be full
  end
  return objects
end

---Returns the fraction of each pixel that is plastic and metal, after the symmetry of `tank.transform_transfer`.
---@param objects EitObject[]
---@param size integer
---@param sign? integer
---@param shift? integer
---@return bgi.Tensor masks size x size x 2
function targets.render_masks(objects, size, sign, shift)
  local matrix = bgi.tensor { { sign or 1 }, { 1 } } * make_rotation(2 * math.pi * (shift or 0) / tank.ELECTRODE_COUNT)
  local masks = { bgi.zeros { size, size }, bgi.zeros { size, size } }
  for _, object in ipairs(objects) do
    fill_polygons(masks[object.class], transform_polygons(object.polygons, matrix, 0), 1)
  end
  return bgi.stack(masks):transpose { 2, 3, 1 }
end

---@param objects EitObject[]
---@return bgi.Tensor conductivity of each element
function targets.compute_conductivity(objects)
  local images = { bgi.zeros { 128, 128 }, bgi.zeros { 128, 128 } }
  for _, object in ipairs(objects) do
    fill_polygons(images[object.class], object.polygons, object.class == METAL and 1 - object.resistivity or 1)
  end
  return tank.mix_conductivity(tank.mesh:average_image(images[PLASTIC]), tank.mesh:average_image(images[METAL]))
end

---Simulates a random target on quadratic elements, which inference does not use, through a random instrument.
---@param level integer
---@param rng bgi.Rng
---@return EitMeasurement measurement, bgi.Tensor classes
function targets.simulate_measurement(level, rng)
  local objects, simulate_transfer = targets.draw_objects(rng), tank.create_simulator(2)
  local transfer = math.exp(targets.DRIFT_SD * rng:normal()) * simulate_transfer(targets.compute_conductivity(objects))
  local instrument = Instrument.new(protocol.currents, protocol.differences)
  local reference, voltages = instrument:simulate(simulate_transfer(bgi.ones { #tank.mesh.elements }), transfer, rng)
  local measurement = {
    currents = protocol.currents,
    differences = protocol.differences,
    voltages = bgi.where(protocol.make_mask(level), voltages, 0 / 0),
    reference = reference,
  }
  return measurement, protocol.label_pixels(targets.render_masks(objects, protocol.IMAGE_SIZE), 0.5)
end

return targets
