-- Batches that are read one field at a time: the images of a directory, or the rows of an .npy or IDX file.

local check = require "bgi.util.check"
local contents = require "bgi.io.contents"
local file = require "bgi.io.file"
local format = require "bgi.io.format"
local natural_order = require "bgi.io.natural_order"
local ops = require "bgi.tensor"
local system = require "bgi.core.system"

local lazy_batch = {}

local DESKTOP_FILES = { ["thumbs.db"] = true, ["desktop.ini"] = true }
-- Documentation, metadata and scripts, which may accompany the frames of a directory.
local METADATA_EXTENSIONS = " cfg csv html ini ipynb json log lua m md pdf py rst sh toml tsv txt xlsx xml yaml yml "

---@alias bgi.LazyBatch { count: integer, get: fun(index: integer): bgi.Tensor }

---The entries of a directory in natural order, without hidden files and those of desktop environments.
---@param path string
---@param is_selected? fun(name: string): boolean? (all entries)
---@return string[] names
function lazy_batch.list_frames(path, is_selected)
  local names = {}
  for _, name in ipairs(system.list(path)) do
    if not DESKTOP_FILES[name:lower()] and (not is_selected or is_selected(name)) then
      names[#names + 1] = name
    end
  end
  return natural_order.sort(names)
end

---@param name string
---@return string pattern the stem with a placeholder for each number
local function get_name_pattern(name)
  return (natural_order.get_stem(name):gsub("%-?%d[%d.]*", "/"))
end

---Raises an error for an entry that may be a frame: a data file, or any entry that is numbered like the frames and
---is not the sidecar file of one.
---@param path string
---@param frame_names string[]
---@param skipped_names string[]
local function check_skipped_entries(path, frame_names, skipped_names)
  local stems, patterns = {}, {}
  for _, name in ipairs(frame_names) do
    stems[natural_order.get_stem(name)], patterns[get_name_pattern(name)] = true, true
  end
  for _, name in ipairs(skipped_names) do
    local extension = format.get_extension(name)
    local is_metadata = extension == "" or METADATA_EXTENSIONS:find(" " .. extension .. " ", 1, true)
    local is_data = not (is_metadata or lazy_batch.is_directory(path .. "/" .. name))
    if (is_data or patterns[get_name_pattern(name)]) and not stems[natural_order.get_stem(name)] then
      file.reject("%s may be a frame, but is not an image or .npy file; convert it or move it elsewhere", name)
    end
  end
end

---@param path string a directory
---@return string[] names of its images and .npy files
function lazy_batch.list_images(path)
  local skipped_names = {}
  local names = lazy_batch.list_frames(path, function(name)
    local is_frame = format.is_image(name) or format.get_extension(name) == "npy"
    skipped_names[#skipped_names + 1] = not is_frame and name or nil
    return is_frame
  end)
  if #names == 0 then
    file.reject "the directory has no image or .npy file"
  end
  check_skipped_entries(path, names, skipped_names)
  return names
end

---@param path string
---@param options bgi.LoadOptions
---@return bgi.LazyBatch
local function open_directory(path, options)
  local names = lazy_batch.list_images(path)
  ---@param index integer
  ---@return bgi.Tensor
  local function read_frame(index)
    return file.with_context(names[index], format.read, path .. "/" .. names[index], options)
  end
  local shape = read_frame(1):shape()
  ---@param index integer
  ---@return bgi.Tensor
  local function get_frame(index)
    local frame = read_frame(index)
    if not check.are_shapes_equal(frame:shape(), shape) then
      local hint = frame:rank() ~= #shape and "; { grey = true } gives every image one channel"
        or "; bgi.dataset(path, { patch = { 64, 64 } }) takes images of unequal size"
      local actual, expected = check.format_shape(frame:shape()), check.format_shape(shape)
      file.reject("%s is %s but %s is %s%s", names[index], actual, names[1], expected, hint)
    end
    return frame
  end
  return { count = #names, get = get_frame }
end

---@param path string
---@return bgi.LazyBatch
local function open_rows(path)
  local bytes = select(2, format.get_extension(path)) and format.read_bytes(path) or contents.open(path)
  local parse = file.expect(format.get_module(path).parse_header,
    "only a directory, an .npy or an IDX file can be read by rows")
  local header, size = parse(bytes), #bytes ---@type bgi.ArrayHeader, integer
  if header.column_major or #header.shape == 0 then
    file.reject "its rows are not contiguous; save it with numpy.ascontiguousarray"
  end
  local count, row_bytes = table.remove(header.shape, 1), tonumber(header.type:sub(3)) + 0.0
  for _, axis_length in ipairs(header.shape) do
    row_bytes = row_bytes * axis_length
  end
  if count == 0 or header.size + count * row_bytes > size then
    file.reject("it is empty or cut short: it declares %d rows of %.0f bytes, but has %d bytes", count, row_bytes, size)
  end
  ---@param index integer
  ---@return bgi.Tensor
  local function get(index)
    return contents.read_array(bytes, header.size + (index - 1) * math.floor(row_bytes), header)
  end
  return { count = count, get = get }
end

---@param path string
---@return boolean
function lazy_batch.is_directory(path)
  return system.exists(path .. "/.")
end

---@param path string
---@param options bgi.LoadOptions
---@return bgi.LazyBatch
function lazy_batch.open(path, options)
  return lazy_batch.is_directory(path) and open_directory(path, options) or open_rows(path)
end

---Reads every field of a lazy batch into one tensor.
---@param fields bgi.LazyBatch
---@param dtype? string
---@return bgi.Tensor
function lazy_batch.read_all(fields, dtype)
  local first = fields.get(1)
  local batch = ops.zeros({ fields.count, table.unpack(first:shape()) }, dtype or first:dtype())
  for index = 1, fields.count do
    local field = index == 1 and first or fields.get(index)
    batch = not dtype and field:dtype() == "float64" and batch:dtype() == "float32" and batch:cast "float64" or batch
    batch:set(index, field)
  end
  return batch
end

return lazy_batch
