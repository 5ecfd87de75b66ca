-- Mutation fuzzing of the file readers: corrupts valid files at random and loads them.
-- A longer run: bgi -e 'dofile("tests/mutation.lua").main(DIRECTORY, SEED, ITERATIONS)'

local bgi = require "bgi"
local system = require "bgi.core.system"

local mutation = {}

local FILES = require("bgi.util.installation").get_path "tests/fixtures/files/"
local TOKENS = { "\0", "\255\255\255\255", "\255\255\255\127", "\0\0\0\128", "9999999999", "-1", "1e999", "null", "[",
  "{" }
for token in (',;\t\n\r". #%'):gmatch "." do
  TOKENS[#TOKENS + 1] = token
end

local function read_bytes(path)
  local stream <close> = assert(io.open(path, "rb"))
  return stream:read "a"
end

-- Returns the seed corpus: one small valid file of every format.
function mutation.make_seed_files(get_path)
  local x, seeds = bgi.tensor { { 1, 2.5, 3 }, { -4, 5, 6e-9 } }, {}
  local written = {
    { "a.npy", x },
    { "a.npz", { x = x } },
    { "a.safetensors", { tensors = { x = x, y = x:cast "float32" }, metadata = { a = "b" } } },
    { "a.nii", x },
    { "a.json", { x = x, text = "é" } },
    { "a.txt", x },
  }
  for index, entry in ipairs(written) do
    bgi.save(get_path(entry[1]), entry[2])
    seeds[#seeds + 1] = { name = entry[1], bytes = read_bytes(get_path(entry[1])), binary = index <= 4 }
  end
  seeds[#seeds + 1] = { name = "a.csv", bytes = '\u{FEFF}Title;;\r\n"a";b;c\r\n1,5;;1.234,5\r\n;;\r\n-2;3e4;NaN\r\n' }
  seeds[#seeds + 1] = { name = "b.csv", bytes = ',0,1\n0,1.5,"2,000.5"\n1,3,4\n' }
  seeds[#seeds + 1] = { name = "a.idx", bytes = "\0\0\8\2\0\0\0\2\0\0\0\3abcdef", binary = true }
  for _, name in ipairs(system.list(FILES)) do
    seeds[#seeds + 1] = { name = name, bytes = read_bytes(FILES .. name), binary = true }
  end
  return seeds
end

-- Returns whether the bytes load, and the value. Raises any error other than a read error that names the file.
function mutation.try_load(path, bytes, load)
  os.remove(path) -- writing over a file makes ext4 wait for the disk
  assert(io.open(path, "wb")):write(bytes):close()
  local loaded, value = pcall(load or bgi.load, path)
  if not loaded and not tostring(value):find(("cannot read '%s': "):format(path), 1, true) then
    error(("%s\nfor %q"):format(value, bytes), 0)
  end
  return loaded, value
end

local function mutate_bytes(bytes, rng)
  for _ = 1, rng:integer(1, 3) do
    local offset, kind = rng:integer(0, #bytes), rng:integer(1, 6)
    local inserted = kind <= 2 and string.char(rng:integer(0, 255))
      or kind <= 5 and TOKENS[rng:integer(1, #TOKENS)] or ""
    local removed_count = kind == 5 and 0 or kind == 6 and rng:integer(1, 8) or #inserted
    bytes = bytes:sub(1, offset) .. inserted .. bytes:sub(offset + removed_count + 1)
  end
  return bytes
end

local function load_last_row(path)
  local rows = bgi.io.rows(path)
  return rows[#rows]
end

-- Returns the number of mutated files that loaded, and the number rejected.
function mutation.run(get_path, rng, iterations, name_pattern)
  local seeds, count = {}, 0
  for _, seed in ipairs(mutation.make_seed_files(get_path)) do
    -- Some mutations make HDF5 loop for seconds before it fails, so version 7.3 is fuzzed only on request.
    local is_selected = name_pattern and seed.name:find(name_pattern) or not name_pattern and seed.name ~= "v73.mat"
    seeds[#seeds + 1] = is_selected and seed or nil
  end
  local alternative_loaders = { csv = bgi.io.columns, npy = load_last_row, idx = load_last_row }
  for iteration = 1, iterations do
    local seed = seeds[iteration % #seeds + 1]
    local load = rng:integer(1, 3) == 1 and alternative_loaders[seed.name:match "%w+$"] or nil
    local loaded = mutation.try_load(get_path(seed.name), mutate_bytes(seed.bytes, rng), load)
    count = count + (loaded and 1 or 0)
  end
  return count, iterations - count
end

-- `name_pattern` selects seed files by name. After a failure, the directory holds the failing file.
function mutation.main(directory, seed, iterations, name_pattern)
  local function get_path(name) return directory .. "/" .. name end
  local loaded_count, rejected_count = mutation.run(get_path, bgi.rng(seed), iterations, name_pattern)
  print(("%d loaded, %d rejected"):format(loaded_count, rejected_count))
end

return mutation
