-- The figures of a training: loss curves, validation curves, and the objective's samples.

local plot = require "bgi.plot"

---@param trainer bgi.Trainer
---@param directory string
local function plot_losses(trainer, directory)
  local history, panels = trainer.history, {}
  for _, loss in ipairs(trainer.losses) do
    local lines = { { x = history.round, y = history[loss.name] } }
    panels[#panels + 1] = loss.title and { lines = lines, title = loss.title, xlabel = "round", logy = true } or nil
  end
  if panels[1] and history.round[1] then
    plot.figure(directory .. "/losses.png", { panels = panels })
  end
end

---@param trainer bgi.Trainer
---@param directory string
local function plot_validation(trainer, directory)
  local curves, get_panels = trainer.history.validation, trainer.objective.validation.get_panels
  local panels = get_panels and get_panels(curves) or {}
  local lines = { { x = curves.round, y = curves.score } }
  table.insert(panels, 1, { lines = lines, title = "validation score", xlabel = "round" })
  plot.figure(directory .. "/validation.png", { panels = panels })
end

---@param trainer bgi.Trainer
---@param directory string
local function write_figures(trainer, directory)
  plot_losses(trainer, directory)
  if trainer.history.validation then
    plot_validation(trainer, directory)
  end
  if trainer.objective.plot_samples then
    trainer.objective.plot_samples(trainer:model(), directory)
  end
end

return write_figures
