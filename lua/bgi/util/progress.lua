-- Progress on standard error: a bar on a terminal, and otherwise log lines at increasing intervals.
-- Tasks shorter than `delay_seconds` print nothing, and BGI_QUIET=1 suppresses all output.

local check = require "bgi.util.check"
local system = require "bgi.core.system"

local SETTINGS = {
  bar_width = 24,
  delay_seconds = 0.5,
  redraw_interval_seconds = 0.1,
  min_log_interval_seconds = 5,
  max_log_interval_seconds = 60,
}

---@class bgi.Progress
---@field label string
---@field total number
---@field private start_time number
---@field private next_draw_time number
---@field private first_update? { time: number, done: number } the first update, which is far from 0 in a resumed run
---@field private note? string
local Progress = {}
Progress.__index = Progress

---@param seconds number
---@return string
local function format_duration(seconds)
  local rounded = math.floor(math.min(seconds, 1e9) + 0.5)
  if seconds < 59.5 then
    return (seconds < 10 and "%.1f s" or "%.0f s"):format(seconds)
  elseif rounded < 3600 then
    return ("%d min %02d s"):format(rounded // 60, rounded % 60)
  end
  return ("%d h %02d min"):format(rounded // 3600, rounded % 3600 // 60)
end

---Writes a line. On a terminal it replaces the previous one, and is truncated since a wrapped line cannot be replaced.
---@param line string
---@param is_final boolean
local function write_line(line, is_final)
  local columns = system.columns "stderr"
  if not columns then
    io.stderr:write(line .. "\n")
  elseif is_final then
    io.stderr:write("\r\27[K" .. line .. "\n")
  else
    local end_offset = utf8.len(line) and utf8.offset(line, columns) or 0
    io.stderr:write("\r" .. line:sub(1, end_offset - 1) .. "\27[K")
  end
end

---Records how much of the total is done. It is cheap enough to call at every step.
---@param done number
---@param note? string shown after the time remaining, such as the current loss
function Progress:update(done, note)
  if type(done) ~= "number" or done ~= done or note ~= nil and type(note) ~= "string" then
    check.value("progress", "the amount done", done, "number")
    check.value("progress", "the note", note, "string")
  end
  local now = system.now()
  self.first_update = self.first_update or { time = now, done = done }
  self.note = note
  if now < self.next_draw_time then
    return
  end
  local fraction, completed = math.min(math.max(done / self.total, 0), 1), done - self.first_update.done
  local line = ("%3d%%"):format(math.floor(100 * fraction))
  if completed > 0 then
    local remaining_seconds = self.total * (1 - fraction) * (now - self.first_update.time) / completed
    line = ("%s, %s left"):format(line, format_duration(remaining_seconds))
  end
  if system.columns "stderr" then
    local filled = math.floor(SETTINGS.bar_width * fraction)
    line = ("[%s%s] %s"):format(("#"):rep(filled), ("."):rep(SETTINGS.bar_width - filled), line)
    self.next_draw_time = now + SETTINGS.redraw_interval_seconds
  else
    local interval = math.max((now - self.start_time) / 2, SETTINGS.min_log_interval_seconds)
    self.next_draw_time = now + math.min(interval, SETTINGS.max_log_interval_seconds)
  end
  write_line(("%s %s%s"):format(self.label, line, note and ", " .. note or ""), false)
end

---Prints a final line with the elapsed time.
function Progress:finish()
  local elapsed = system.now() - self.start_time
  if elapsed >= SETTINGS.delay_seconds and self.next_draw_time < math.huge then
    local note = self.note and ", " .. self.note or ""
    write_line(("%s took %s%s"):format(self.label, format_duration(elapsed), note), true)
  end
  self.next_draw_time = math.huge
end

---@return boolean
local function is_quiet()
  return (os.getenv "BGI_QUIET" or ""):find "^[^0]" ~= nil
end

---Starts reporting the progress of some work on standard error, with the time remaining. The total is in any unit.
---@class bgi.progress
---@overload fun(label: string, total: number): bgi.Progress
local progress = {}

---Writes a formatted message to standard error, unless BGI_QUIET is set.
---@param format string
---@param ... any
function progress.note(format, ...)
  if not is_quiet() then
    write_line(check.value("progress", "the format", format, "string"):format(...), true)
  end
end

return setmetatable(progress --[[@as table]], {
  __call = function(_, label, total)
    local now = system.now()
    return setmetatable({
      label = check.value("progress", "the label", label, "string"),
      total = math.max(check.value("progress", "the total", total, "nonnegative"), 1e-300),
      start_time = now,
      next_draw_time = is_quiet() and math.huge or now + SETTINGS.delay_seconds,
    }, Progress)
  end,
})
