-- Natural order of file names: numbers compare by value, and text compares without case.
-- Whether a hyphen is a sign and whether a dot is a decimal point is decided from all the names together.

local natural_order = {}

---The name without its extension. A numeric suffix, as in "t_0.25", is not an extension.
---@param name string
---@return string
function natural_order.get_stem(name)
  return (name:lower():gsub("%.gz$", ""):gsub("%.%a%w*$", ""))
end

---Dots separate counters in 1.2.10, and in 1.9, 1.10, since no format of decimals pads only some of them with zeros.
---@param stems string[]
---@return boolean
local function has_decimal_points(stems)
  local min_length, max_padded_length = {}, {}
  for _, stem in ipairs(stems) do
    if stem:find "%d%.%d+%.%d" then
      return false
    end
    local field = 0
    for fraction in stem:gmatch "%d%.(%d+)" do
      field = field + 1
      min_length[field] = math.min(min_length[field] or #fraction, #fraction)
      max_padded_length[field] = math.max(max_padded_length[field] or 0, fraction:find "[1-9].*0$" and #fraction or 0)
      if max_padded_length[field] > min_length[field] then
        return false
      end
    end
  end
  return true
end

---Writes 0,25 and .25 as 0.25, and 0p25 too. Unless some number starts with "0p", the p is text, as in "s1p2".
---@param stems string[]
local function normalize_decimal_marks(stems)
  local pattern = table.concat(stems, "/"):find "%f[%d]0p%d" and "(%d)[,p](%d)" or "(%d),(%d)"
  for index, stem in ipairs(stems) do
    stems[index] = stem:gsub(pattern, "%1.%2"):gsub("([_ =+-])%.(%d)", "%10.%2")
  end
end

---@param stem string
---@param has_decimals boolean
---@return (string|number)[] tokens text at the odd indices and unsigned numbers at the even ones
local function split_tokens(stem, has_decimals)
  local tokens, start = {}, 1
  while stem:find("%d", start) do
    local first, last = stem:find("%d+", start)
    last = has_decimals and select(2, stem:find("^%.%d+", last + 1)) or last
    last = select(2, stem:find("^e[+-]%d+", last + 1)) or last
    table.insert(tokens, stem:sub(start, first - 1))
    table.insert(tokens, tonumber(stem:sub(first, last)))
    start = last + 1
  end
  table.insert(tokens, stem:sub(start))
  return tokens
end

---A hyphen is a sign after a separator ("t_-20"), or where another name has the same text without it ("t-20", "t10").
---@param keys (string|number)[][]
local function apply_signs(keys)
  local unsigned_prefixes = {}
  for _, tokens in ipairs(keys) do
    for index = 1, #tokens - 1, 2 do
      tokens[index] = tostring(tokens[index]):gsub("%+$", "")
      unsigned_prefixes[index .. ":" .. tokens[index]] = true
    end
  end
  for _, tokens in ipairs(keys) do
    for index = 1, #tokens - 1, 2 do
      local prefix = tostring(tokens[index]):match "^(.*)%-$"
      local follows_separator = prefix and (prefix:find "[_ =,(-]$" or prefix == "" and index == 1)
      if follows_separator or prefix and unsigned_prefixes[index .. ":" .. prefix] then
        tokens[index], tokens[index + 1] = prefix, -tokens[index + 1]
      end
    end
  end
end

---Sorts file names in place.
---@param names string[]
---@return string[] names
function natural_order.sort(names)
  local stems, keys, key_by_name = {}, {}, {}
  for index, name in ipairs(names) do
    stems[index] = natural_order.get_stem(name)
  end
  normalize_decimal_marks(stems)
  local has_decimals = has_decimal_points(stems)
  for index, name in ipairs(names) do
    keys[index] = split_tokens(stems[index], has_decimals)
    key_by_name[name] = keys[index]
  end
  apply_signs(keys)
  table.sort(names, function(left_name, right_name)
    local left, right = key_by_name[left_name], key_by_name[right_name]
    for index = 1, math.min(#left, #right) do
      if left[index] ~= right[index] then
        return left[index] < right[index]
      end
    end
    return #left < #right or #left == #right and left_name < right_name
  end)
  return names
end

return natural_order
