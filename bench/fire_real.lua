-- The wildfire network on real fires: its perimeters against infrared ones, and its ignitions against reported ones.
--
-- --data names a directory with files *ignitions.csv (fire, ignition_utc, latitude, longitude) and a subdirectory for
-- each fire, which holds FIRMS files and may hold .geojson perimeters. In alphabetical order, the odd fires are the
-- tuning half and the even ones the reporting half. With --paper, the inputs are those of Shaddy et al. in the same
-- subdirectories, paper-input-high.mat and paper-input-high-nominal.mat, and --network is one trained with --paper.

local bgi = require "bgi"
local reliability = require "fire_reliability"
local system = require "bgi.core.system"
local fire = bgi.fire

local opt = bgi.options {
  network = { bgi.asset "wildfire.safetensors", "a trained network", value = "FILE" },
  every_file = { false, "use the detections of every satellite, and not only Suomi NPP's where it has a file" },
  half = { "both", "the fires to solve", one_of = { "tuning", "reporting", "both" } },
  fires = { nil, "only the fires whose names match this Lua pattern", value = "PATTERN" },
  exclude = { nil, "omit the files whose names match this Lua pattern, such as goes", value = "PATTERN" },
  draws = { 400, "of each posterior", kind = "count" },
  delay = { 7.0, "the baseline's hours from ignition to the first detection, as measured by bench/fire.lua" },
}

local GRID_SIZE, DURATION_HOURS = 512, 72

---The paper's rasters are 82x82 cells of 375 m, starting 0.12 degrees south and west of these locations.
local PAPER_LOCATIONS = {
  bobcat = { 34.259, -117.955 },
  mineral = { 36.184, -120.5568 },
  oak = { 37.5509366, -119.9234728 },
  tennant = { 41.665191, -122.054254 },
}

---@param directory string
---@param pattern string
---@return string[]
local function list_files(directory, pattern)
  local paths = {}
  for _, name in ipairs(system.list(directory)) do
    paths[#paths + 1] = name:find(pattern) and not (opt.exclude and name:find(opt.exclude)) and directory .. name or nil
  end
  return paths
end

---@param directory string
---@param location number[]
---@param day string
---@return bgi.Detections
local function read_paper_inputs(directory, location, day)
  local cell_m = 82 * 375 / GRID_SIZE
  local bounds = fire.grid { latitude = location[1], longitude = location[2], cell_m = cell_m }.bounds
  local latitude = location[1] - 0.12 + (bounds.north - bounds.south) / 2
  local longitude = location[2] - 0.12 + (bounds.east - bounds.west) / 2
  return fire.from_rasters {
    grid = fire.grid { latitude = latitude, longitude = longitude, cell_m = cell_m },
    day = day,
    high = DURATION_HOURS * bgi.load(directory .. "paper-input-high.mat:measurement"),
    nominal = DURATION_HOURS * bgi.load(directory .. "paper-input-high-nominal.mat:measurement"),
  }
end

---@return { name: string, half: string, time: string, near: number[] }[] reports in alphabetical order
local function read_reports()
  local reports, directory = {}, assert(opt.data, "--data must name the directory of fires") .. "/"
  for _, path in ipairs(list_files(directory, "ignitions%.csv$")) do
    local columns = bgi.io.columns(path)
    for index, name in ipairs(columns.fire) do
      local near = { columns.latitude:get(index), columns.longitude:get(index) }
      reports[#reports + 1] = { name = name, time = columns.ignition_utc[index], near = near }
    end
  end
  table.sort(reports, function(a, b) return a.name < b.name end)
  for index, report in ipairs(reports) do
    report.half = index % 2 == 1 and "tuning" or "reporting"
  end
  return reports
end

---The reported location is used only where the files hold several fires of similar size.
---@param report table
---@param directory string
---@param perimeters bgi.Perimeter[]
---@return bgi.Detections?
local function read_detections(report, directory, perimeters)
  if opt.paper then
    local location = PAPER_LOCATIONS[report.name]
    return location and read_paper_inputs(directory, location, report.time:sub(1, 10))
  end
  local paths = list_files(directory, "^viirs_snpp%.csv$")
  paths = not opt.every_file and paths[1] and paths or list_files(directory, "%.csv$")
  local through = perimeters[1] and perimeters[#perimeters].properties.time
  local is_read, result = pcall(fire.read, paths, { through = through })
  if is_read then
    return result
  end
  print(("%s: using the reported location, after: %s"):format(report.name, tostring(result):match "^[^']*"))
  return fire.read(paths, { through = through, near = report.near })
end

---@param report table
---@param fit bgi.Fit
---@param detections bgi.Detections
---@return table row
local function score_ignition(report, fit, detections)
  local estimate, first_hours = fire.ignition(fit, detections), detections.points[1].hours
  ---@param time string
  ---@return number
  local function get_error_hours(time)
    return (fire.seconds(time) - fire.seconds(report.time)) / 3600
  end
  local median = get_error_hours(estimate.time)
  local earliest, latest = get_error_hours(estimate.earliest), get_error_hours(estimate.latest)
  local delay_hours, is_covered = get_error_hours(detections:time_at(first_hours)), earliest <= 0 and latest >= 0
  return { delay_hours, median, earliest, latest, latest - earliest, is_covered and 1 or 0, delay_hours - opt.delay }
end

---@param perimeter bgi.Perimeter
---@param fit bgi.Fit
---@param detections bgi.Detections
---@return table row
---@return bgi.Tensor probability
local function score_perimeter(perimeter, fit, detections)
  local hours, grid = detections:hours_at(perimeter.properties.time), detections.grid
  local probability = fire.burned(fit, hours)
  local median = fire.score(bgi.greater_equal(probability, 0.5), grid, perimeter)
  local mean = fire.score(bgi.less_equal(fit:mean(), hours), grid, perimeter)
  local closed = fire.score(detections:closed(hours), grid, perimeter)
  return { closed.sorensen, median.sorensen, median.detection, median.false_alarm, mean.sorensen }, probability
end

---Prints rows of numbers, and the mean absolute value of each column for each half and for all rows.
---@param titles string[]
---@param rows table[]
---@param digit_count integer
local function print_table(titles, rows, digit_count)
  local line, groups = "%-24s" .. ("%%12.%df"):format(digit_count):rep(#titles), {}
  print(("\n%-24s" .. ("%12s"):rep(#titles)):format("", table.unpack(titles)))
  for _, row in ipairs(rows) do
    print(line:format(row.label or row.report.name, table.unpack(row)) .. (row.note or ""))
    for _, name in ipairs { "all", row.report.half, PAPER_LOCATIONS[row.report.name] and "paper's" } do
      groups[name] = groups[name] or {}
      table.insert(groups[name], { table.unpack(row) })
    end
  end
  for _, name in ipairs { "tuning", "reporting", "all", "paper's" } do
    if groups[name] then
      local label = ("mean abs, %d %s"):format(#groups[name], name)
      print(line:format(label, table.unpack(bgi.abs(bgi.tensor(groups[name])):mean(1):totable())))
    end
  end
end

local network, overlap_rows, ignition_rows = bgi.load_model(opt.network), {}, {}
local curves, panels = { tuning = reliability.new "tuning half", reporting = reliability.new "reporting half" }, {}
for _, report in ipairs(read_reports()) do
  local directory, perimeters, start_seconds = ("%s/%s/"):format(opt.data, report.name), {}, system.cpu_time()
  for index, path in ipairs(list_files(directory, "%.geojson$")) do
    perimeters[index] = fire.read_perimeter(path)
  end
  local is_selected = (opt.half == "both" or opt.half == report.half) and report.name:find(opt.fires or "")
  local detections = is_selected and read_detections(report, directory, perimeters)
  if detections then
    local fit = fire.sample(network, detections, { paper = opt.paper, draws = opt.draws })
    local row = score_ignition(report, fit, detections)
    row.report, row[#row + 1] = report, system.cpu_time() - start_seconds
    row.note = not fit.trusted and "  not trusted: " .. fit.warnings[1]:sub(1, 40) or nil
    ignition_rows[#ignition_rows + 1] = row
    for _, perimeter in ipairs(perimeters) do
      local overlap_row, probability = score_perimeter(perimeter, fit, detections)
      local inside = fire.inside(perimeter, detections.grid)
      overlap_row.report, overlap_row.label = report, report.name .. " " .. perimeter.properties.time:sub(6, 13)
      overlap_rows[#overlap_rows + 1] = overlap_row
      reliability.add_map(curves[report.half], probability, inside)
      local contours = { { field = inside, levels = { 0.5 }, color = "red" } }
      panels[#panels + 1] = { image = probability, title = overlap_row.label, range = { 0, 1 }, contours = contours }
    end
  end
end

print "Sorensen coefficients of closed detections, of probability 0.5 (with its rates), and of the mean's contour"
print_table({ "closed", "median", "detection", "false alarm", "mean" }, overlap_rows, 3)
print "\nHours after the reported ignition"
print_table({ "detected", "median", "5%", "95%", "width", "covered", "fixed delay", "CPU s" }, ignition_rows, 2)
if panels[1] then
  bgi.write_directory(opt.out, function()
    bgi.plot.figure(opt.out .. "/perimeters.png", { panels = panels, columns = 4 })
    reliability.report(opt.out .. "/reliability.png", { curves.tuning, curves.reporting })
  end)
end
