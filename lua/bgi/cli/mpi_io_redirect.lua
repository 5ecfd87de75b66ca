-- Redirects the I/O of an MPI job to rank 0. Every function that reads or changes state outside the process (files,
-- clocks, commands, Ctrl-C) runs on rank 0 and its result is broadcast, so that all ranks take the same branches and
-- only one writes. A rank in standalone mode does its own I/O.
---@diagnostic disable: duplicate-set-field

local cluster = require "bgi.util.cluster"
local interrupt = require "bgi.core.interrupt"
local ranks = require "bgi.core.ranks"
local system = require "bgi.core.system"

local NULL_DEVICE = "/dev/null"

local open, next_key = io.open, next

local REDIRECTED_FUNCTIONS = {
  os = { "clock", "date", "execute", "remove", "rename", "time", "tmpname" },
  ["bgi.core.hdf5"] = { "list", "read" },
  ["bgi.core.io"] = { "tiff" },
  ["bgi.core.matlab"] = { "read" },
  ["bgi.core.system"] = { "cache_dir", "cpu_time", "exists", "list", "mkdir", "now", "same_file", "writable" },
}

---@param functions table<string, function>
---@param names string[]
local function redirect_functions(functions, names)
  for _, name in ipairs(names) do
    local f = functions[name]
    functions[name] = function(...)
      return cluster.run_on_first_rank(name, f, ...)
    end
  end
end

---For each file of rank 0, the other ranks hold a proxy that discards writes. This maps a proxy to the file's path.
---@type table<file*, string>
local proxy_paths = setmetatable({}, { __mode = "k" })

---@param name "open"|"popen"|"tmpfile"
local function redirect_open(name)
  local open_function = io[name]
  io[name] = function(path, mode)
    local file
    local opened, cause, code = cluster.run_on_first_rank(name, function()
      local results = table.pack(open_function(path, mode))
      file = results[1]
      return file ~= nil, table.unpack(results, 2, results.n)
    end)
    if not opened then
      return nil, cause, code
    elseif not file then
      file = assert(open(NULL_DEVICE, name == "tmpfile" and "w+" or mode))
      proxy_paths[file] = name == "open" and path or nil
    end
    return file
  end
end

---@param methods table<string, function> of files
local function redirect_file_methods(methods)
  local local_handles, close = setmetatable({}, { __mode = "k" }), methods.close
  for name, owner in pairs { read = methods, seek = methods, read_elements = require "bgi.core.io" } do
    local method = owner[name]
    owner[name] = function(file, ...)
      if ranks.get_count() == 1 and proxy_paths[file] then -- standalone, as when a rank loads its part of a batch
        local_handles[file] = local_handles[file] or assert(open(proxy_paths[file], "rb"))
        return method(local_handles[file], ...)
      end
      return cluster.run_on_first_rank(name, method, file, ...)
    end
  end
  methods.close = function(file)
    if ranks.get_index() > 0 then
      close(file)
    end
    return cluster.run_on_first_rank("close", close, file)
  end
  methods.lines = function(file, ...)
    local formats = { ... }
    return function()
      return file:read(table.unpack(formats))
    end
  end
end

---Redefines the rest of the io library in terms of the redirected functions.
local function redirect_default_streams()
  for name, mode in pairs { input = "r", output = "w" } do
    local set_default_stream = io[name]
    io[name] = function(file)
      return set_default_stream(type(file) == "string" and assert(io.open(file, mode)) or file)
    end
  end
  io.read = function(...)
    return io.input():read(...)
  end
  io.close = function(file)
    return (file or io.output()):close()
  end
  io.lines = function(path, ...)
    local file = path and assert(io.open(path))
    return (file or io.input()):lines(...), nil, nil, file
  end
end

---A script may load a Lua file that it has just written, which only rank 0 is sure to see.
local function redirect_loadfile()
  loadfile = function(path, mode, ...)
    local file <close>, cause = io.open(path or "/dev/stdin", "rb")
    local text = file and file:read "a"
    if not text then
      return nil, "cannot open " .. (cause or path)
    end
    return load(text:gsub("^\u{FEFF}", ""):gsub("^#[^\n]*", ""), "@" .. (path or "stdin"), mode, ...)
  end
  dofile = function(path)
    return assert(loadfile(path))()
  end
end

---Keys of other types have no order that is the same on all ranks.
local TYPE_ORDER = { number = 1, string = 2, boolean = 3 }

---@param a any
---@param b any
---@return boolean
local function is_key_less(a, b)
  local a_order, b_order = TYPE_ORDER[type(a)] or 4, TYPE_ORDER[type(b)] or 4
  if a_order ~= b_order then
    return a_order < b_order
  end
  return a_order < 3 and a < b or a_order == 3 and b and not a
end

---Lua seeds its string hashes per process, so `pairs` would otherwise iterate in a different order on each rank.
local function install_sorted_pairs()
  local original_pairs = pairs
  pairs = function(container)
    local step, state, start = original_pairs(container)
    if step ~= next_key then
      return step, state, start
    end
    local keys, index = {}, 0
    for key in step, state do
      keys[#keys + 1] = key
    end
    table.sort(keys, is_key_less)
    return function()
      repeat
        index = index + 1
      until index > #keys or rawget(state, keys[index]) ~= nil
      return keys[index], rawget(state, keys[index])
    end, state
  end
end

---An interrupt on any rank interrupts all ranks.
local function synchronize_interrupts()
  local pending = interrupt.pending
  interrupt.pending = function()
    local is_pending = pending()
    for _, is_pending_on_rank in ipairs(ranks.get_count() > 1 and ranks.exchange("pending", is_pending) or {}) do
      is_pending = is_pending or is_pending_on_rank
    end
    return is_pending
  end
end

return function()
  if ranks.get_index() > 0 then
    io.stderr = assert(open(NULL_DEVICE, "w"))
  end
  for module, names in pairs(REDIRECTED_FUNCTIONS) do
    redirect_functions(require(module), names)
  end
  -- A launcher forwards output line by line, and a line editor would read on one rank only.
  system.columns = function() end
  for _, name in ipairs { "open", "popen", "tmpfile" } do
    redirect_open(name)
  end
  redirect_file_methods(getmetatable(io.stdout).__index)
  redirect_default_streams()
  redirect_loadfile()
  install_sorted_pairs()
  synchronize_interrupts()
  math.randomseed(cluster.run_on_first_rank("seed", math.random, 0))
end
