-- Usage: bgi reference.lua reference|reference-wildfire|reference-discs|annotations
-- Prints the public API, as one page of docs/ or as the definitions that lua-language-server reads in an editor.

local annotations = require "bgi.cli.annotations"
local api = require "bgi.cli.api"

-- The application modules, each of which has its own page.
local APPLICATION_PAGES = {
  ["reference-wildfire"] = { group = "bgi.fire", title = "Wildfire reference" },
  ["reference-discs"] = { group = "bgi.discs", title = "Limited-angle CT reference" },
}

local function print_paragraph(format, ...)
  io.write(format:format(...), "\n\n")
end

local function print_table(items)
  for i, item in ipairs(items) do
    io.write(i == 1 and "| name | type | meaning |\n|---|---|---|\n" or "")
    local name, type, text = item.name .. (item.optional and "?" or ""), item.type, item.text
    io.write(("| `%s` | `%s` | %s |\n"):format(name, type:gsub("|", "\\|"), (text:gsub("|", "\\|"))))
    io.write(i == #items and "\n" or "")
  end
end

-- Parameters get a table only if one of them has a description. Otherwise their types are listed on one line.
local function print_function(name, doc)
  local details, types, has_descriptions = api.list_details(doc), {}, false
  for i, item in ipairs(details) do
    types[i], has_descriptions = ("`%s: %s`"):format(item.name, item.type), has_descriptions or item.text ~= ""
  end
  print_paragraph("### `%s`", api.format_signature(name, doc))
  local type_list = types[1] and not has_descriptions and "\nTakes " .. table.concat(types, ", ") .. "." or ""
  print_paragraph("%s%s", doc.text, type_list)
  print_table(has_descriptions and details or {})
end

local function print_type(doc)
  print_paragraph("## %s", doc.name)
  if doc.alias then
    print_paragraph("`%s`%s", doc.alias.type, doc.alias.text ~= "" and ": " .. doc.alias.text or "")
  end
  io.write(doc.text, doc.text ~= "" and "\n\n" or "")
  print_table(annotations.list_fields(doc.name))
  for _, method in ipairs(doc.methods or {}) do
    print_function(api.format_method_name(method), method)
  end
end

local function select_entries(page_name)
  local page_names, entries = {}, {}
  for name, page in pairs(APPLICATION_PAGES) do
    page_names[page.group] = name
  end
  for _, entry in ipairs(api.entries) do
    if (page_names[entry.group] or "reference") == page_name then
      entries[#entries + 1] = entry
    end
  end
  return entries
end

-- An application page omits the types that the main page documents.
local function print_page(page_name)
  local application, entries, is_on_main_page = APPLICATION_PAGES[page_name], select_entries(page_name), {}
  print_paragraph("# %s", application and application.title or "Lua reference")
  print_paragraph "`make docs` writes this page from the annotations in `lua/`, which `help(x)` shows in the REPL."
  print_paragraph "`name?` is optional, `.name` is a field of the options table, and a default is in parentheses."
  if application then
    print_paragraph "Other functions and types are in the [Lua reference](reference.md)."
    for _, doc in ipairs(api.list_types(select_entries "reference")) do
      is_on_main_page[doc] = true
    end
  else
    print_paragraph "[`bgi.fire`](reference-wildfire.md) and [`bgi.discs`](reference-discs.md) have their own pages."
  end
  local group
  for _, entry in ipairs(entries) do
    if entry.group ~= group then
      group = entry.group
      print_paragraph("## %s", group)
    end
    print_function(entry.name, entry.doc)
  end
  for _, doc in ipairs(api.list_types(entries)) do
    if not api.is_options(doc.name) and not is_on_main_page[doc] then
      print_type(doc)
    end
  end
end

local function print_declaration(name, doc)
  local params = {}
  for _, param in ipairs(doc.params) do
    params[#params + 1] = param.name ~= "self" and param.name or nil
  end
  local lines = table.concat(doc.lines, "\n"):gsub("\n%-%-%-@param self [^\n]*", "")
  print_paragraph("%s\nfunction %s(%s) end", lines, name, table.concat(params, ", "))
end

local function print_annotations()
  print_paragraph "---@meta bgi\n\nlocal bgi = {}"
  for _, doc in ipairs(api.list_types(api.entries, true)) do
    local has_methods = doc.methods and doc.methods[1]
    print_paragraph("%s%s", table.concat(doc.lines, "\n"), has_methods and "\nlocal object = {}" or "")
    for _, method in ipairs(doc.methods or {}) do
      print_declaration("object:" .. method.name, method)
    end
  end
  local declared = { bgi = true }
  for _, entry in ipairs(api.entries) do
    if not declared[entry.group] then
      print_paragraph("%s = {}", entry.group)
    end
    declared[entry.group], declared[entry.name] = true, true
    if entry.doc.callable then
      print_paragraph("%s\n%s = {}", table.concat(entry.doc.lines, "\n"), entry.name)
    else
      print_declaration(entry.name, entry.doc)
    end
  end
  print "return bgi"
end

if arg[1] == "annotations" then
  print_annotations()
else
  assert(arg[1] == "reference" or APPLICATION_PAGES[arg[1]], "expected the name of a page, or 'annotations'")
  print_page(arg[1])
end
