-- The settings of the current run. `bgi.options` sets them from the command line, which the library never reads.

---@class (private) bgi.RunContext
---@field output_directory? string the default for a trainer's `out`
---@field forces_training boolean train even where a stored network matches
---@field follows_paper boolean the default for a posterior's `paper`
---@field script_options? table the table that `bgi.options` returned, which code digests skip
---@field unread_options table<string, any> those of the command line that `script_options` has not yet served
local run_context = { forces_training = false, follows_paper = false, unread_options = {} }

---Returns `follows_paper`, and marks --paper as read.
---@return boolean
function run_context.read_paper_option()
  local _ = run_context.script_options and run_context.script_options.paper
  return run_context.follows_paper
end

return run_context
