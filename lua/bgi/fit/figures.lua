-- The PNG files of a fit's directory. A map is a list of panels: one for each channel, or one in color for RGB.

local channels = require "bgi.plot.channels"
local check = require "bgi.util.check"
local list_scalar_unknowns = require "bgi.fit.scalar_unknowns"
local make_pair_figure = require "bgi.fit.pair_plot"
local ops = require "bgi.tensor"
local plot = require "bgi.plot"

local SETTINGS = {
  trace_point_count = 500,
  max_histogram_count = 12, -- for each array of unknowns
  max_trace_count = 8,
  log_sd_range_factor = 10, -- a logarithmic SD scale spans at most this many times the ratio of the mean's extremes
}

---@param panels table[]
---@param more_panels table[]
---@return table[] panels
local function append_panels(panels, more_panels)
  return table.move(more_panels, 1, #more_panels, #panels + 1, panels)
end

---Arranges maps with equal channel counts so that each channel is a row and each map a column.
---@param maps table[][]
---@return table[]
local function interleave_channels(maps)
  local panels = {}
  for channel = 1, #maps[1] do
    for _, map in ipairs(maps) do
      panels[#panels + 1] = map[channel]
    end
  end
  return panels
end

---@param array bgi.Tensor
---@param panel_options bgi.PanelOptions
---@param options bgi.SaveOptions
---@return table[]
local function make_value_panels(array, panel_options, options)
  if options.color and channels.is_rgb(array, panel_options.spatial_rank) then
    return { channels.make_color_panel(array, panel_options) }
  end
  return channels.make_panels(array, panel_options)
end

---For an SD or a residual.
---@param array bgi.Tensor
---@param panel_options bgi.PanelOptions
---@param options bgi.SaveOptions
---@return table[]
local function make_deviation_panels(array, panel_options, options)
  if options.color and channels.is_rgb(array, panel_options.spatial_rank) then
    return { channels.make_rms_panel(array, panel_options) }
  end
  return channels.make_panels(array, panel_options)
end

---@param fit bgi.Fit
---@param field bgi.Tensor
---@param title string
---@param options bgi.SaveOptions
---@return table[]
local function make_field_panels(fit, field, title, options)
  local panel_options = { title = title, scale = "field", unit = options.unit, log = options.scale == "log" }
  panel_options.spatial_rank = fit.spatial_rank
  return make_value_panels(field, panel_options, options)
end

---On a logarithmic scale the range has a lower limit, since a cell whose draws agree has an SD near zero.
---The SD of a field with phases stays linear, since it reflects their probabilities and not the magnitude.
---@param fit bgi.Fit
---@param mean_panels table[]
---@param options bgi.SaveOptions
---@return table[]
local function make_sd_panels(fit, mean_panels, options)
  local panel_options = { title = "posterior SD", scale = "sd", colormap = "sd", unit = options.unit }
  panel_options.spatial_rank = fit.spatial_rank
  local panels = make_deviation_panels(fit:sd(), panel_options, options)
  for channel, panel in ipairs(options.scale == "log" and not fit.phases and panels or {}) do
    local mean, max_sd = mean_panels[channel].image, panel.image:max():item()
    local min_sd = max_sd * mean:min():item() / mean:max():item() / SETTINGS.log_sd_range_factor
    if min_sd > 0 and min_sd < max_sd then
      panel.log, panel.range = true, { math.max(min_sd, panel.image:min():item()), max_sd }
    end
  end
  return panels
end

---@param measurement bgi.Measurement
---@param title string
---@return string
local function format_title(measurement, title)
  return measurement.name and ("%s: %s"):format(title, measurement.name) or title
end

---@param measurement bgi.Measurement
---@param options bgi.SaveOptions
---@return table[]
local function make_measurement_panels(measurement, options)
  local title, prediction = format_title(measurement, "measurement"), measurement.prediction
  if not (prediction and (options.sensors or options.sensors == nil and prediction:rank() < 2)) then
    return make_value_panels(measurement.data, { title = title, unit = options.data_unit }, options)
  end
  local limits = { prediction:min():item(), prediction:max():item() }
  local unit_suffix = options.data_unit and ", " .. options.data_unit or ""
  local panel = {
    points = { { x = prediction:reshape { -1 }, y = measurement.data:reshape { -1 } } },
    lines = { { x = limits, y = limits, dashed = true } },
    title = title,
    xlabel = "predicted" .. unit_suffix,
    ylabel = "observed" .. unit_suffix,
  }
  return { panel }
end

---@param fit bgi.Fit
---@param maps table<string, table[]>
---@param options bgi.SaveOptions
---@return bgi.FigureOptions
local function make_main_figure(fit, maps, options)
  local data_panels, residual_panels, field_maps = {}, {}, { maps.map, maps.mean, maps.sd }
  for _, measurement in ipairs(fit.measurements) do
    append_panels(data_panels, make_measurement_panels(measurement, options))
    if measurement.prediction then
      local residual, title = measurement.data - measurement.prediction, format_title(measurement, "residual")
      local panel_options = { title = title, colormap = "diverging", unit = options.data_unit }
      append_panels(residual_panels, make_deviation_panels(residual, panel_options, options))
    end
  end
  if options.truth then
    table.insert(field_maps, 1, make_field_panels(fit, options.truth, "truth", options))
  end
  local figure, field_panels = { title = options.title, columns = options.columns }, interleave_channels(field_maps)
  if #maps.mean > 1 then -- the channels' rows come first, so that they stay aligned
    figure.panels, figure.columns = append_panels(field_panels, data_panels), options.columns or #field_maps
  else
    figure.panels = append_panels(data_panels, field_panels)
  end
  append_panels(append_panels(figure.panels, residual_panels), options.panels)
  if not fit.trusted then
    figure.title = (options.title and options.title .. ": " or "") .. "not trusted"
  end
  return figure
end

---@param fit bgi.Fit
---@param draw_count integer
---@param options bgi.SaveOptions
---@return bgi.FigureOptions
local function make_quantile_figure(fit, draw_count, options)
  local quantiles, maps = fit:quantile({ 0.05, 0.5, 0.95 }, draw_count), {}
  for index, title in ipairs { "5% quantile", "median", "95% quantile" } do
    maps[index] = make_field_panels(fit, quantiles[index], title, options)
  end
  return { panels = interleave_channels(maps), columns = #maps }
end

---@param fit bgi.Fit
---@return bgi.FigureOptions
local function make_phase_figure(fit)
  local probabilities, maps = fit:phase_probabilities(), {}
  for index, value in ipairs(fit.phases) do
    local title = ("probability of %.4g"):format(value)
    local panel_options = { title = title, scale = "phase", range = { 0, 1 }, spatial_rank = fit.spatial_rank }
    maps[index] = channels.make_panels(probabilities[index], panel_options)
  end
  return { panels = interleave_channels(maps), columns = #maps[1] > 1 and #maps or nil }
end

---@param fit bgi.Fit
---@return table[]
local function make_residual_panels(fit)
  local panels = {}
  for _, measurement in ipairs(fit.measurements) do
    local title, residuals = format_title(measurement, "standardized residual"), measurement.scores
    if residuals then
      append_panels(panels, channels.make_panels(residuals, { title = title, colormap = "diverging" }))
      panels[#panels + 1] = { histograms = { { values = residuals:reshape { -1 } } }, xlabel = title }
    end
  end
  return panels
end

---@param fit bgi.Fit
---@return table[]
local function make_trace_panels(fit)
  if not fit.traces then
    return {}
  end
  local lines, length = {}, fit.traces:shape()[2]
  local range = { 1, length, math.max(length // SETTINGS.trace_point_count, 1) }
  for index = 1, math.min(#fit.traces, SETTINGS.max_trace_count) do
    lines[index] = { x = ops.linspace(1, length, length):slice(range), y = fit.traces:slice(index, range) }
  end
  local ylabel = fit.measurements[1] and "log likelihood" or "log density"
  local panels = { { lines = lines, title = "each chain or group", xlabel = "draw", ylabel = ylabel } }
  for _, scalar in ipairs(list_scalar_unknowns(fit, SETTINGS.max_histogram_count)) do
    panels[#panels + 1] = { histograms = { { values = scalar.draws } }, xlabel = scalar.name }
  end
  return panels
end

---@param fit bgi.Fit
---@param directory string
---@param draw_count integer for the quantiles
---@param options bgi.SaveOptions with its defaults filled in
local function write_figures(fit, directory, draw_count, options)
  local maps = {
    mean = make_field_panels(fit, fit:mean(), "posterior mean", options),
    map = make_field_panels(fit, fit:map(), fit.map_label, options),
  }
  maps.sd = make_sd_panels(fit, maps.mean, options)
  local figures = {
    figure = make_main_figure(fit, maps, options),
    pairs = make_pair_figure(fit, options.truth),
    quantiles = make_quantile_figure(fit, draw_count, options),
    phase_probabilities = fit.phases and make_phase_figure(fit),
    residual = { panels = make_residual_panels(fit) },
    trace = { panels = make_trace_panels(fit) },
  }
  for name, panels in pairs(maps) do
    figures[name] = { panels = panels }
  end
  for _, name in ipairs(check.get_sorted_keys(figures)) do
    if figures[name].panels[1] then
      plot.figure(("%s/%s.png"):format(directory, name), figures[name])
    end
  end
end

return write_figures
