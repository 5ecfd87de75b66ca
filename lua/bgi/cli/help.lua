-- Help in the terminal, from the annotations.

local check = require "bgi.util.check"
local system = require "bgi.core.system"

-- These modules parse the whole library, so they are loaded on the first call of help().
local annotations, api

---Prints a label and then text wrapped to the terminal's width, with a hanging indent.
---@param label string
---@param text string
---@param indent integer
local function print_wrapped(label, text, indent)
  local width, line = math.min(system.columns "stdout" or 100, 120), ("%s "):format(label)
  line = line .. (" "):rep(indent - #line)
  for word in text:gmatch "%S+" do
    if #line + #word >= width and #line > indent then
      print((line:gsub(" $", "")))
      line = (" "):rep(indent)
    end
    line = line .. word .. " "
  end
  print((line:gsub(" +$", "")))
end

---@param rows string[][] each a label and its text
local function print_rows(rows)
  local indent = 0
  for _, row in ipairs(rows) do
    indent = math.min(math.max(indent, #row[1] + 4), 32)
  end
  for i, row in ipairs(rows) do
    io.write(i == 1 and "\n" or "")
    print_wrapped("  " .. row[1], row[2], indent)
  end
end

---@param items bgi.DocItem[]
local function print_items(items)
  local rows = {}
  for i, item in ipairs(items) do
    local description = item.text ~= "" and " -- " .. item.text or ""
    rows[i] = { item.name .. (item.optional and "?" or ""), item.type .. description }
  end
  print_rows(rows)
end

---@param doc bgi.Doc
---@return string
local function get_first_sentence(doc)
  return doc.text:match "^(.-%.)%s" or doc.text
end

---@param name string
---@param doc bgi.Doc
local function print_function(name, doc)
  print(api.format_signature(name, doc))
  print_wrapped(" ", doc.text, 2)
  print_items(api.list_details(doc))
end

---@param doc bgi.Doc
local function print_type(doc)
  print(doc.name .. (doc.alias and " = " .. doc.alias.type or ""))
  if doc.text ~= "" or doc.alias then
    print_wrapped(" ", doc.text .. " " .. (doc.alias and doc.alias.text or ""), 2)
  end
  print_items(annotations.list_fields(doc.name))
  local rows = {}
  for i, method in ipairs(doc.methods or {}) do
    rows[i] = { api.format_method_name(method), get_first_sentence(method) }
  end
  print_rows(rows)
end

local function print_index()
  local rows = {}
  for _, entry in ipairs(api.entries) do
    if #rows == 0 or rows[#rows][1] ~= entry.group then
      rows[#rows + 1] = { entry.group, "" }
    end
    rows[#rows][2] = rows[#rows][2] .. " " .. entry.name:match "[%w_]+$"
  end
  print "help(x) explains a function, a module or an object: help(bgi.wgan), help(bgi.nn), help(fit), help 'Tensor'."
  print_rows(rows)
end

---Resolves a name such as "wgan", "bgi.forward" or "Fit".
---@param name string
---@return any subject
---@return bgi.Doc? type
local function find_by_name(name)
  local short_name, names = name:gsub("^bgi%.", ""), {}
  for _, entry in ipairs(api.entries) do
    if entry.name == "bgi." .. short_name then
      return entry.value
    elseif entry.group == "bgi." .. short_name then
      return require "bgi"[short_name]
    end
    names[#names + 1] = entry.name:sub(#"bgi." + 1)
  end
  for _, doc in ipairs(api.list_types(api.entries)) do
    if doc.name == "bgi." .. short_name then
      return nil, doc
    end
    names[#names + 1] = doc.name:sub(#"bgi." + 1)
  end
  check.raise_error("help: no function, module or type is named '%s'%s", name, check.suggest_name(short_name, names))
end

---Prints the help of a public function, or the list of a module's. Returns whether the subject is either.
---@param subject any
---@return boolean
local function print_public(subject)
  local rows, is_function = {}, false
  for _, entry in ipairs(api.entries) do
    if rawequal(entry.value, subject) then
      print_function(entry.name, entry.doc)
      is_function = true
    elseif entry.group ~= "bgi" and rawequal(require "bgi"[entry.group:sub(#"bgi." + 1)], subject) then
      rows[#rows + 1] = { entry.name, get_first_sentence(entry.doc) }
    end
  end
  print_rows(rows)
  return is_function or #rows > 0
end

---Explains a function, a module, an object, or a name such as "forward.radon" or "Fit". It reads the `---` comments
---above a script's own functions too. Without a subject, it lists the library.
---@param subject? any
local function print_help(subject)
  annotations, api = require "bgi.cli.annotations", require "bgi.cli.api"
  if subject == nil or rawequal(subject, require "bgi") then
    print_index()
    return
  end
  local class = api.find_class(subject)
  if type(subject) == "string" then
    subject, class = find_by_name(subject)
  end
  local doc = annotations.find_doc(subject)
  if subject and print_public(subject) then
    return
  elseif class then
    print_type(class)
  elseif doc then
    print_function(doc.owner and api.format_method_name(doc) or doc.code:match "function%s+([%w_.:]+)" or "function",
      doc)
  else
    print(("There is no help on %s. For a method, try help on its object."):format(check.describe_value(subject)))
  end
end

return print_help
