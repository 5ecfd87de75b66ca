-- "Did you mean" hints for misspelled names, and for the names that other libraries use.

---Returns the edit distance, in which a transposition of adjacent characters counts as one edit.
---@param a string
---@param b string
---@return integer
local function compute_edit_distance(a, b)
  local rows = {}
  for i = 0, #a do
    local row = { [0] = i }
    for j = 1, #b do
      row[j] = j
      if i > 0 then
        local previous_row = rows[i - 1]
        local substitution_cost = a:byte(i) == b:byte(j) and 0 or 1
        row[j] = math.min(previous_row[j] + 1, row[j - 1] + 1, previous_row[j - 1] + substitution_cost)
        if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
          row[j] = math.min(row[j], rows[i - 2][j - 2] + 1)
        end
      end
    end
    rows[i] = row
  end
  return rows[#a][#b]
end

---Returns the candidate that has the meaning of another library's name.
---@param name string
---@param candidates string[]
---@return string?
local function find_synonym(name, candidates)
  for synonym in (require("bgi.util.synonyms")[name:gsub("%-", "_")] or ""):gmatch "%S+" do
    for _, candidate in ipairs(candidates) do
      if candidate:gsub("%-", "_") == synonym then
        return candidate
      end
    end
  end
end

---Returns " (did you mean 'x'?)" for a synonym among `names`, or else the nearest name, or "" when none is near.
---@param name any
---@param names string[]
---@return string
local function suggest_name(name, names)
  name = tostring(name):sub(1, 64):lower()
  local max_distance = math.max(2, #name // 3 + 1)
  local nearest, min_distance = nil, max_distance + 1
  for _, candidate in ipairs(names) do
    local edit_distance = compute_edit_distance(name, candidate:lower())
    if #name > 2 and (candidate:find(name, 1, true) == 1 or #candidate > 2 and name:find(candidate, 1, true) == 1) then
      edit_distance = math.min(edit_distance, 2)
    end
    if edit_distance < min_distance and edit_distance < #name then
      nearest, min_distance = candidate, edit_distance
    end
  end
  nearest = find_synonym(name, names) or nearest
  return nearest and (" (did you mean '%s'?)"):format(nearest) or ""
end

return suggest_name
