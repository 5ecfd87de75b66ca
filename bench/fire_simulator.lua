-- Compares simulated wildfires with real ones: sizes, shapes, detections, and the metrics of the model-free baseline.
-- --data names a directory with one subdirectory for each real fire, holding viirs_snpp.csv and a .geojson perimeter.

local bgi = require "bgi"
local statistics = require "bgi.core.statistics"
local system = require "bgi.core.system"
local fire = bgi.fire

local opt = bgi.options { fires = { 200, "random fires to draw" } }

local AGE_HOURS = 32 -- about that of the real fires when their perimeters were mapped

---@param burned bgi.Tensor
---@return number km2
---@return number elongation of the ellipse with the same second moments
---@return number fill the area over that ellipse's: 1 for an ellipse, and less for a ragged outline
local function measure_shape(burned)
  local cell_count, columns = burned:sum():item(), bgi.linspace(1, #burned, #burned)
  local rows = columns:reshape { -1, 1 }
  ---@param values bgi.Tensor
  ---@return number
  local function compute_mean(values)
    return (burned * values):sum():item() / cell_count
  end
  local y, x = rows - compute_mean(rows), columns - compute_mean(columns)
  local yy, xx, xy = compute_mean(y * y) + 1 / 12, compute_mean(x * x) + 1 / 12, compute_mean(x * y)
  local sqrt_determinant = math.sqrt(xx * yy - xy ^ 2)
  local major_variance = (xx + yy) / 2 + math.sqrt((xx - yy) ^ 2 / 4 + xy ^ 2)
  return cell_count * 0.06 ^ 2, major_variance / sqrt_determinant, cell_count / (4 * math.pi * sqrt_determinant)
end

---@param detections bgi.Detections
---@param burned bgi.Tensor
---@param hours number
---@param perimeter bgi.Perimeter
---@return number[]
local function measure_fire(detections, burned, hours, perimeter)
  local count, km2, elongation, fill = 0, measure_shape(burned)
  for _, point in ipairs(detections.points) do
    count = count + (point.hours <= hours and 1 or 0)
  end
  local metrics = fire.score(detections:closed(hours), detections.grid, perimeter)
  return { km2, elongation, fill, count / km2, metrics.sorensen, metrics.detection, metrics.false_alarm }
end

local ROW_FORMAT = "%-16s %8.1f %11.2f %6.2f %10.1f %9.2f %10.2f %12.2f"
local TITLES = { "km2", "elongation", "fill", "pixels/km2", "Sorensen", "detection", "false alarm" }
print((ROW_FORMAT:gsub("%.%df", "s")):format("", table.unpack(TITLES)))

for _, name in ipairs(opt.data and system.list(opt.data) or {}) do
  local directory = opt.data .. "/" .. name .. "/"
  for _, entry in ipairs(system.exists(directory .. "viirs_snpp.csv") and system.list(directory) or {}) do
    if entry:find "%.geojson$" then
      local detections = fire.read(directory .. "viirs_snpp.csv")
      local perimeter = fire.read_perimeter(directory .. entry)
      local hours, mask = detections:hours_at(perimeter.properties.time), fire.inside(perimeter, detections.grid)
      print(ROW_FORMAT:format(name, table.unpack(measure_fire(detections, mask, hours, perimeter))))
    end
  end
end

local rows, simulation_seconds, observation_seconds = {}, 0, 0
for fire_index = 1, opt.fires do
  local start = system.cpu_time()
  local arrival = fire.random(opt.rng)
  local simulated_time = system.cpu_time()
  local detections = fire.observe(arrival, opt.rng)
  detections:raster()
  simulation_seconds = simulation_seconds + simulated_time - start
  observation_seconds = observation_seconds + system.cpu_time() - simulated_time
  local hours = arrival:min():item() + AGE_HOURS
  local perimeter = fire.perimeter(arrival, detections.grid, { by_hours = hours })
  rows[fire_index] = measure_fire(detections, bgi.less_equal(arrival, hours), hours, perimeter)
end
local levels = statistics.quantiles(bgi.tensor(rows), bgi.tensor { 0.05, 0.5, 0.95 }):totable()
for index, label in ipairs { "simulated, 5%", "simulated, 50%", "simulated, 95%" } do
  print(ROW_FORMAT:format(label, table.unpack(levels[index])))
end
local to_ms = 1e3 / opt.fires
local format = "%.0f ms per fire, and %.0f ms to observe and rasterize it"
print(format:format(simulation_seconds * to_ms, observation_seconds * to_ms))
