-- The arrival times of a wildfire, from satellite detections (after Shaddy et al., arXiv:2309.02615).
--
-- --data takes a NASA FIRMS file, and further files, such as GOES's, may follow it. Without it a fire is simulated.
-- The result is 512x512 cells of at least 60 m, in hours from 00:00 UTC on one day. The duration, 72 hours or as many
-- days as the detections span, means unburned.

local bgi = require "bgi"
local fire = bgi.fire

local opt = bgi.options {
  { "[FILE...]", "more detections of the same fire, such as another satellite's" },
  data = { nil, "a FIRMS file of detections, instead of a simulated fire", value = "FILE" },
  day = { nil, "the UTC day of hour 0 (that of 14 h before the first detection)", value = "YYYY-MM-DD" },
  dates = { nil, "the order of dates such as 06/09/2020", one_of = { "day-first", "month-first", "year-first" } },
  near = { nil, "where the fire is, in a file with several", value = "LAT,LON" },
  link_m = { 3000, "detections this close belong to one fire", kind = "positive" },
  perimeter = { nil, "a measured perimeter in GeoJSON, to score against", value = "FILE" },
  at = { nil, "UTC time of the burn probability (the perimeter's, or the last detection's)", value = "TIME" },
  draws = { 400, "posterior draws", kind = "count" },
  maps = { nil, "train on the arrival maps in these .npy files, instead of simulated fires", value = "DIR" },
  map_cell_m = { 30, "the cell of those maps", kind = "positive" },
  map_unit = { "seconds", "the unit of their times", one_of = { "hours", "minutes", "seconds" } },
  rounds = { nil, "rounds of training (as for the shipped network)", kind = "count" },
}

-- The measurement is read first, so that an invalid file is reported before any training.

local perimeter = opt.perimeter and fire.read_perimeter(opt.perimeter)
local truth, detections
if opt.data or opt[1] then
  local latitude, longitude = (opt.near or ""):match "^([^,]*),(.*)$"
  local near = opt.near and { tonumber(latitude) or opt.near, tonumber(longitude) }
  local files = opt.data and { opt.data, table.unpack(opt) } or { table.unpack(opt) }
  detections = fire.read(files, {
    day = opt.day,
    dates = opt.dates,
    near = near,
    link_m = opt.link_m,
    through = opt.at or perimeter and perimeter.properties.time,
  })
else
  truth = fire.random(opt.rng, { area_km2 = { 30, 120 } })
  detections = fire.observe(truth, opt.rng, { day = opt.day, satellites = { "snpp", "noaa20" } })
end
print(detections)

-- Training fires: simulated, or the user's maps with a random rotation, shift and delay. Cells of 120 m suffice.

if opt.paper and not opt.maps then
  error("--paper trains on the WRF-SFIRE runs of Shaddy et al., which bgi does not ship; give them as --maps DIR", 0)
end
local draw_own_fire = opt.maps and fire.augmented(opt.maps, {
  map_cell_m = opt.map_cell_m,
  unit = opt.map_unit,
  latest_ignition_hours = opt.paper and 24 or 38,
  size = 256,
  cell_m = 120,
})

-- The network: the paper's conditional GAN, or a network for the marginal posteriors of each cell and of the ignition.

---@param rng bgi.Rng
---@return bgi.Tensor field
---@return bgi.Tensor measurement
local function draw_paper_pair(rng)
  local arrival = draw_own_fire(rng)
  local grid = fire.grid { latitude = 37, longitude = -120, size = 256, cell_m = 120 }
  return fire.pair(arrival, fire.observe_as_paper(arrival, rng, { grid = grid }), rng, { paper = true })
end

local network
if opt.paper then
  network = bgi.cwgan {
    pairs = draw_paper_pair,
    latent = 100,
    generator = fire.generator { leak = 0.05 },
    critic = fire.critic(),
    optimiser = bgi.optim.adam { rate = 1.5e-3, momentum = 0.9, decay = 0.99, warmup = 100 },
    batch = 16,
    rounds = opt.rounds or 1500,
  }
elseif opt.maps then
  network = fire.train { fire = draw_own_fire, cell_m = 120, rounds = opt.rounds or 1500 }
else
  network = fire.train { rounds = opt.rounds, pretrained = bgi.asset "wildfire.safetensors" }
end

-- The posterior.

local fit = fire.sample(network, detections, { draws = opt.draws, paper = opt.paper })
local summary = fire.save(fit, detections, opt.out, { at = opt.at, perimeter = perimeter, truth = truth })
local ignition, burned, metrics = summary.ignition, summary.burned, summary.score
print(fit)
print(("ignition: %s, with 90%% from %s to %s, near %.4f, %.4f"):format(
  ignition.time, ignition.earliest, ignition.latest, ignition.latitude, ignition.longitude))
if truth then
  print("true ignition: " .. detections:time_at(truth:min():item()))
end
print(("burned by %s: %.1f km2"):format(burned.time, burned.expected_km2))
if metrics then
  print(("against the perimeter: Sorensen %.3f, detection %.3f, false alarm %.3f"):format(
    metrics.sorensen, metrics.detection, metrics.false_alarm))
end
print(("See %s/figure.png"):format(opt.out))
