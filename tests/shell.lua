-- Runs bgi as a user does: in a subprocess, from a temporary directory, or in a terminal.

local system = require "bgi.core.system"

local shell = {}

function shell.quote(argument)
  return "'" .. tostring(argument):gsub("'", [['\'']]) .. "'"
end

local function join_quoted(arguments)
  local quoted = {}
  for i, argument in ipairs(arguments) do
    quoted[i] = shell.quote(argument)
  end
  return table.concat(quoted, " ")
end

local Directory = {}
Directory.__index = Directory

-- Creates a temporary directory, which `local directory <close> = shell.make_directory()` removes.
function shell.make_directory()
  local pipe <close> = io.popen "mktemp -d"
  return setmetatable({ path = pipe:read() }, Directory)
end

function Directory:__close()
  if self.has_terminal then
    self:tmux { "kill-server" }
  end
  os.execute("rm -rf " .. shell.quote(self.path))
end

function Directory:write(name, text)
  system.mkdir((self.path .. "/" .. name):match "^(.*)/")
  local file <close> = assert(io.open(self.path .. "/" .. name, "wb"))
  assert(file:write(text))
end

function Directory:read(name)
  local file <close> = assert(io.open(self.path .. "/" .. name, "rb"))
  return file:read "a"
end

-- Runs a program in the directory, with a private cache. The list may also have `input`, and `env` as { "A=1" }.
-- Returns { status, out, err }; a signal makes the status 128 or more.
function Directory:execute(arguments)
  self:write(".in", arguments.input or "")
  local cache_setting = "BGI_CACHE=" .. self.path .. "/cache"
  local environment = join_quoted { cache_setting, "BGI_QUIET=", table.unpack(arguments.env or {}) }
  local command = ("cd %s && env %s %s <.in >.out 2>.err"):format(shell.quote(self.path), environment,
    join_quoted(arguments))
  local _, exit_kind, code = os.execute(command)
  local status = exit_kind == "signal" and 128 + code or code
  return { status = status, out = self:read ".out", err = self:read ".err" }
end

-- Runs the bgi executable under test, as `execute` does.
function Directory:bgi(arguments)
  return self:execute { system.executable(), input = arguments.input, env = arguments.env, table.unpack(arguments) }
end

-- Runs bgi once in a new temporary directory, with `files` as { name = text }.
function shell.bgi(arguments)
  local directory <close> = shell.make_directory()
  for name, text in pairs(arguments.files or {}) do
    directory:write(name, text)
  end
  return directory:bgi(arguments)
end

function Directory:tmux(arguments)
  local env = { "LC_ALL=C.UTF-8" }
  return self:execute { "tmux", "-f", "/dev/null", "-S", ".tmux", env = env, table.unpack(arguments) }
end

-- Starts bgi in an 80x60 terminal, which shows "status N" when bgi ends.
function Directory:terminal(arguments)
  local invocation = join_quoted { system.executable(), table.unpack(arguments) }
  local command = ('trap : INT; %s; echo "status $?"; sleep 60'):format(invocation)
  if self.has_terminal then
    self:tmux { "respawn-window", "-k", "sh", "-c", command }
  else
    assert(self:tmux({ "new-session", "-d", "-x", 80, "-y", 60, "sh", "-c", command }).status == 0)
  end
  self.has_terminal = true
end

-- Types text, or presses keys by tmux's names: "Enter", "Tab", "Up", "C-c".
function Directory:type(...)
  self:tmux { "send-keys", ... }
end

-- Waits until the terminal's text, without its trailing space, matches a pattern.
function Directory:expect(pattern)
  local deadline = system.now() + 30
  while true do
    local screen = self:tmux({ "capture-pane", "-p", "-S", "-" }).out:gsub("%s+$", "")
    if screen:find(pattern) then
      return screen
    elseif system.now() > deadline then
      error(("the terminal never showed '%s':\n%s"):format(pattern, screen), 2)
    end
    os.execute "sleep 0.02"
  end
end

return shell
