-- A GeoTIFF of one map, in EPSG:4326.

local bgi = require "bgi"
local check = require "bgi.util.check"
local core = require "bgi.core.io"
local grids = require "bgi.apps.wildfire.grid"

---Writes a map as a float32 GeoTIFF in latitude and longitude (EPSG:4326). NaN is the no-data value.
---@param path string
---@param map bgi.Tensor
---@param grid bgi.FireGrid
---@param options? { description?: string } `description` is stored in the file, for the unit and the epoch
local function save_geotiff(path, map, grid, options)
  grids.check_grid("fire.save_geotiff", grid, map or false)
  local description = check.options("fire.save_geotiff", options, { description = { "string", "" } }).description
  if #description > 10000 or description:find "\0" then
    local message = "fire.save_geotiff: description must have at most 10000 bytes and no NUL, but is %s"
    check.raise_error(message, check.describe_value(description))
  end
  local bounds = grid.bounds
  local pixel_width, pixel_height = (bounds.east - bounds.west) / grid.size, (bounds.north - bounds.south) / grid.size
  local pixels = map:cast "float32"
  local bytes, cause = core.encode_geotiff(pixels, bounds.west, bounds.north, pixel_width, pixel_height, description)
  bgi.io.write_text(path, bytes or check.raise_error("fire.save_geotiff: %s", cause))
end

return save_geotiff
