-- Draws in the terminal. The protocol is detected from the environment, since a query would consume typed-ahead input.

local channels = require "bgi.plot.channels"
local check = require "bgi.util.check"
local layout = require "bgi.plot.layout"
local panels = require "bgi.plot.panel"
local system = require "bgi.core.system"

local PROTOCOLS = { "kitty", "iterm", "sixel", "blocks" }
local PROTOCOLS_BY_TERMINAL = {
  { "kitty", "kitty" },
  { "ghostty", "kitty" },
  { "iterm", "iterm" },
  { "wezterm", "iterm" },
  { "mintty", "iterm" },
  { "foot", "sixel" },
  { "mlterm", "sixel" },
  { "contour", "sixel" },
  { "sixel", "sixel" },
}

---@return string
local function detect_protocol()
  local requested, term = os.getenv "BGI_GRAPHICS" or "", os.getenv "TERM" or ""
  if requested ~= "" then
    return check.choice("show", "BGI_GRAPHICS", requested, PROTOCOLS)
  elseif not system.columns "stdout" or term:find "^screen" or term:find "^tmux" then
    return "blocks"
  end
  local names = table.concat({ term, os.getenv "TERM_PROGRAM" or "", os.getenv "LC_TERMINAL" or "" }, " "):lower()
  for _, entry in ipairs(PROTOCOLS_BY_TERMINAL) do
    if names:find(entry[1], 1, true) then
      return entry[2]
    end
  end
  return "blocks"
end

---@param fit bgi.Fit
---@return table figure
local function make_fit_figure(fit)
  local mean_options, sd_options = { title = "mean", log = fit.scale == "log" }, { title = "SD", colormap = "sd" }
  mean_options.spatial_rank, sd_options.spatial_rank = fit.spatial_rank, fit.spatial_rank
  if channels.is_rgb(fit:mean(), fit.spatial_rank) then
    local mean_panel = channels.make_color_panel(fit:mean(), mean_options)
    return { panels = { mean_panel, channels.make_rms_panel(fit:sd(), sd_options) } }
  end
  local panel_list = channels.make_panels(fit:mean(), mean_options)
  local sd_panels = channels.make_panels(fit:sd(), sd_options)
  return { panels = table.move(sd_panels, 1, #sd_panels, #panel_list + 1, panel_list) }
end

---@param value any
---@param options? table
---@return table figure
local function make_figure(value, options)
  if type(check.value("show", "the value", value, "tensor|table")) == "table" and value[1] == nil then
    if options and next(options) then
      check.raise_error "show: options apply only to a tensor or a list, but the value is a fit, a panel or a figure"
    elseif type(value.mean) ~= "function" or type(value.sd) ~= "function" then
      return value.panels and value or { panels = { value } }
    end
    return make_fit_figure(value)
  end
  local spatial_rank = type(options) == "table" and options.spatial_rank
  local is_volume = spatial_rank == 3 and type(value) ~= "table" and value:rank() == 3
  local key = panels.is_batch(value) and not is_volume and "sheet" or "image"
  return layout.make_single_panel_figure("show", options, key, value)
end

---Draws a vector, a field, a batch of fields, a fit, or the options of a panel or a figure in the terminal. It uses
---kitty, iTerm2 or sixel graphics where the terminal has them, and colored half blocks elsewhere.
---@param value bgi.Tensor|bgi.Fit|bgi.PanelOptions|bgi.FigureOptions
---@param options? bgi.PanelOptions for a tensor
local function show(value, options)
  local protocol, figure = detect_protocol(), make_figure(value, options)
  if protocol == "blocks" then
    io.write(require("bgi.plot.terminal.blocks").draw("show", figure.panels, system.columns "stdout" or 80))
  else
    io.write(require("bgi.plot.terminal.graphics")[protocol](layout.draw("show", figure)))
  end
  io.flush()
end

return show
