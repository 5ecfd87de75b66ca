-- Figures as PNG files.

local check = require "bgi.util.check"
local file = require "bgi.io.file"
local layout = require "bgi.plot.layout"

local plot = {}

---@class bgi.PanelOptions
---@field image? bgi.Tensor a field, row 1 at the top; a vector is drawn as a line
---@field sheet? bgi.Tensor a batch of fields, as tiles on one scale
---@field spatial_rank? bgi.SpatialRank 3 draws each field as three orthogonal slices
---@field slices? integer[] their index along each axis (the middle)
---@field columns? integer of a sheet (about the square root of the count)
---@field density? bgi.Tensor n-by-2 points, drawn as their joint density
---@field range? number[] `{ low, high }` of the colors (that of the values)
---@field scale? string panels that give the same name share one range and color map
---@field colormap? "sequential"|"sd"|"diverging"|"density"|"grey" "sd" starts at zero and "diverging" is centered on it
---@field log? boolean a logarithmic color scale (false)
---@field colorbar? boolean (true)
---@field unit? string the color bar's label
---@field extent? number[] `{ left, right, bottom, top }` of a field's outer edges, which gives it axes
---@field stretch? boolean draw a field with a chart's aspect ratio instead of its own (false)
---@field mesh? bgi.Mesh on which `image` has one value for each element or node
---@field plane? table<string, number> the section of a 3-D mesh, as `{ x = 0.5 }` (the middle along z)
---@field lines? table[] each `{ x, y, label, color, dashed, width, opacity }`; a number for x or y alone is a rule
---@field points? table[] each `{ x, y, label, color, width, opacity }`
---@field bands? table[] each `{ x, low, high, label, color, opacity }`
---@field histograms? table[] each `{ values, bins, label, color }`, drawn as a probability density
---@field contours? table[] each `{ field, levels, label, color, dashed, width }`
---@field title? string
---@field xlabel? string
---@field ylabel? string
---@field xrange? number[] `{ left, right }`
---@field yrange? number[] `{ bottom, top }`
---@field logx? boolean (false)
---@field logy? boolean (false)

---@class bgi.FigureOptions
---@field panels (bgi.PanelOptions|false)[] row by row; false leaves a slot empty
---@field columns? integer (up to 4)
---@field title? string
---@field row_labels? string[]
---@field zoom? number 2 gives twice the pixels each way (near 1, fitted to the fields)

---@param function_name string
---@param path string
---@param figure any
local function write_figure(function_name, path, figure)
  file.guard("write", path, function()
    if not path:lower():find "%.png$" then
      file.reject "a figure's name must end in .png"
    end
    file.write(path, { layout.draw(function_name, figure):png() }, true)
  end)
end

---Draws a grid of panels: fields with color bars, lines, points, bands, histograms and densities.
---@param path string a PNG file
---@param options bgi.FigureOptions
function plot.figure(path, options)
  write_figure("plot.figure", path, options)
end

---Draws one field with its color bar.
---@param path string a PNG file
---@param field bgi.Tensor
---@param options? bgi.PanelOptions
function plot.map(path, field, options)
  write_figure("plot.map", path, layout.make_single_panel_figure("plot.map", options, "image", field))
end

---Draws a batch of fields as tiles on one color scale.
---@param path string a PNG file
---@param batch bgi.Tensor|bgi.Tensor[]
---@param options? bgi.PanelOptions
function plot.sheet(path, batch, options)
  write_figure("plot.sheet", path, layout.make_single_panel_figure("plot.sheet", options, "sheet", batch))
end

return check.make_strict("plot", plot)
