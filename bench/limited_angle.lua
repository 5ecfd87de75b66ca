-- The shipped limited-angle network against known shapes.
--
--   limited    every scan NAME_limited.mat in --data, against its mask NAME_recon_fbp_seg.png
--   cut        every scan NAME_full.mat in --data, cut to each width of view from a random angle, against its mask
--   simulated  random discs, at each width of view

local bgi = require "bgi"
local system = require "bgi.core.system"

local opt = bgi.options {
  { "limited|cut|simulated", "which scans" },
  data = { nil, "the directory of the Helsinki Tomography Challenge's files", value = "DIR" },
  match = { ".", "only the files whose names match this Lua pattern, such as 0%da", value = "PATTERN" },
  cases = { 2, "simulated discs, or cuts of each full scan, for each width", kind = "count" },
  draws = { 64, "posterior draws", kind = "count" },
}

local WIDTHS_DEG, MAX_PLOTTED_COUNT = { 90, 80, 70, 60, 50, 40, 30 }, 28
local COLUMNS = {
  "view", "Matthews", "AUC", "SD wrong", "SD right", "spread", "its test", "misfit", "rim", "harden", "CPU s",
}

---@alias NamedScan { name: string, scan: bgi.DiscScan }

---@param suffix string
---@param mask_suffix string
---@return NamedScan[]
local function read_scans(suffix, mask_suffix)
  local scans = {}
  for _, file in ipairs(system.list(assert(opt.data, "--data must name the directory of the scans"))) do
    local name = file:match("^(.*)" .. suffix .. "%.mat$")
    if name and name:find(opt.match) then
      local scan = bgi.discs.read(opt.data .. "/" .. file)
      local mask_path = ("%s/%s%s.png"):format(opt.data, name, mask_suffix)
      scan.truth = bgi.greater(bgi.load(mask_path, { grey = true }), 0.5)
      scans[#scans + 1] = { name = name, scan = scan }
    end
  end
  assert(scans[1], ("%s has no file NAME%s.mat"):format(opt.data, suffix))
  return scans
end

---@param full bgi.DiscScan in steps of half a degree
---@param width_deg integer
---@return bgi.DiscScan
local function crop_angles(full, width_deg)
  local first = opt.rng:integer(2, #full.sinogram - 2 * width_deg)
  local rows = { first, first + 2 * width_deg }
  local angles = bgi.tensor(full.angles_deg):slice(rows)
  return { sinogram = full.sinogram:slice(rows), angles_deg = angles, truth = full.truth }
end

---@type table<string, fun(): NamedScan[]>
local SCAN_SETS = {
  limited = function()
    return read_scans("_limited", "_recon_fbp_seg")
  end,
  cut = function()
    local cases, full_scans = {}, read_scans("_full", "_full_recon_fbp_seg")
    for _, width in ipairs(WIDTHS_DEG) do
      for i = 0, #full_scans * opt.cases - 1 do
        local full = full_scans[i % #full_scans + 1]
        cases[#cases + 1] = { name = full.name, scan = crop_angles(full.scan, width) }
      end
    end
    return cases
  end,
  simulated = function()
    local cases = {}
    for _, width in ipairs(WIDTHS_DEG) do
      for _ = 1, opt.cases do
        cases[#cases + 1] = { name = "simulated", scan = bgi.discs.simulate(opt.rng, { width_deg = width }) }
      end
    end
    return cases
  end,
}

---@param name string
---@param cells (number|string)[]
---@return string
local function format_row(name, cells)
  local texts = { ("%-14s"):format(name) }
  for i, cell in ipairs(cells) do
    texts[i + 1] = (type(cell) == "string" and "%9s" or "%9.3f"):format(cell)
  end
  return table.concat(texts)
end

local cases = assert(SCAN_SETS[opt[1]], "the first argument must be limited, cut or simulated")()
local model, rows, panels = bgi.load_model(bgi.asset "limited_angle.safetensors"), {}, {}

print(format_row("scan", COLUMNS))
for i, case in ipairs(cases) do
  local start, truth = system.cpu_time(), assert(case.scan.truth)
  local fit = bgi.discs.sample(model, case.scan, { draws = opt.draws })
  local seconds, metrics, diagnostics = system.cpu_time() - start, bgi.discs.score(fit, truth), fit.diagnostics
  local spread_ratio = ((fit:mean() - truth):norm() / fit:sd():norm()):item()
  rows[i] = {
    diagnostics.view_deg, metrics.matthews, metrics.auc, metrics.sd_wrong, metrics.sd_right, spread_ratio,
    diagnostics.test_spread_ratio, diagnostics.misfit_mm, diagnostics.rim_misfit_mm, diagnostics.hardening_mm, seconds,
  }
  print(format_row(case.name, rows[i]) .. (fit.trusted and "" or "  NOT TRUSTED"))
  io.stdout:flush()
  local title = ("%s, %.0f°"):format(case.name, diagnostics.view_deg)
  table.insert(panels, { image = truth, title = title, scale = "acrylic" })
  table.insert(panels, { image = fit:mean(), title = ("mean: %.3f"):format(metrics.matthews), scale = "acrylic" })
  table.insert(panels, { image = fit:sd(), title = "SD", colormap = "sd", scale = "sd" })
end
print(format_row("mean", bgi.tensor(rows):mean(1):totable()))

system.mkdir(opt.out)
local plotted_panels = table.move(panels, 1, 3 * MAX_PLOTTED_COUNT, 1, {})
bgi.plot.figure(opt.out .. "/figure.png", { columns = 6, panels = plotted_panels, zoom = 0.75 })
