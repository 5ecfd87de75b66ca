-- Parses the `---` annotations of Lua source. They are the one source of help(), option completion and the reference.

local arguments = require "bgi.util.arguments"
local check = require "bgi.util.check"
local sources = require "bgi.core.sources"

---A parameter, a result or a field.
---@class bgi.DocItem
---@field name string
---@field optional boolean
---@field type string
---@field text string

---A block of annotations, and the line of code that follows it.
---@class bgi.Doc
---@field text string the lines without a tag
---@field lines string[] all of them, as written
---@field code string
---@field params bgi.DocItem[]
---@field returns bgi.DocItem[]
---@field fields bgi.DocItem[]
---@field hidden? boolean marked private or package, or a `(private)` class
---@field callable? boolean a class with an overload
---@field name? string of the class, alias or method that it declares
---@field parents? string
---@field alias? bgi.DocItem
---@field methods? bgi.Doc[] of a class
---@field owner? bgi.Doc the class of a method

local annotations = {}

local NESTING = { ["("] = 1, ["{"] = 1, ["["] = 1, ["<"] = 1, [")"] = -1, ["}"] = -1, ["]"] = -1, [">"] = -1 }

---Splits off a type, which has spaces only inside brackets and quotes, and after a colon or a comma.
---@param text string
---@return string type
---@return string rest
local function split_type(text)
  local depth, quoted = 0, false
  for i = 1, #text do
    local character = text:sub(i, i)
    quoted = quoted ~= (character == '"')
    depth = depth + (not quoted and NESTING[character] or 0)
    if character == " " and depth == 0 and not quoted and not text:find("^[:,]", i - 1) then
      return text:sub(1, i - 1), text:sub(i + 1)
    end
  end
  return text, ""
end

---Reads "name? type text".
---@param text string
---@return bgi.DocItem
local function parse_item(text)
  local name, optional, rest = text:match "^([^%s?]*)(%??)%s*(.*)"
  local type, description = split_type(rest)
  return { name = name, optional = optional == "?", type = type, text = description }
end

---Gives a callable table's class the parameters and the result of "fun(name?: type, ...): type".
---@param doc bgi.Doc
---@param text string
local function parse_overload(doc, text)
  local params, result = text:match "^fun(%b()):?%s*(.*)"
  for param in params:sub(2, -2):gsub(", ([%w_.]+%??):", "\n%1:"):gmatch "[^\n]+" do
    table.insert(doc.params, parse_item((param:gsub(":", "", 1))))
  end
  doc.returns[1], doc.callable = result ~= "" and parse_item(" " .. result) or nil, true
end

---@param doc bgi.Doc
---@param line string without its dashes
local function parse_line(doc, line)
  local tag, rest = line:match "^@(%a+)%s*(.*)"
  if not tag then
    doc.text = doc.text .. (doc.text == "" and "" or "\n") .. line
  elseif tag == "param" then
    table.insert(doc.params, parse_item(rest))
  elseif tag == "return" then
    table.insert(doc.returns, parse_item(" " .. rest))
  elseif tag == "field" and (rest:find "^private " or rest:find "^package ") then
    return
  elseif tag == "field" then
    table.insert(doc.fields, parse_item(rest))
  elseif tag == "class" then
    doc.name, doc.parents = rest:gsub("^%b()%s*", ""):match "^([%w_.]+)%s*:?(.*)"
    doc.methods, doc.hidden = {}, doc.hidden or rest:find "^%(private%)" ~= nil
  elseif tag == "overload" then
    parse_overload(doc, rest)
  elseif tag == "alias" then
    doc.alias = parse_item(rest)
    doc.name = doc.alias.name
  end
  doc.hidden = doc.hidden or tag == "private" or tag == "package"
  table.insert(doc.lines, "---" .. line)
end

---Records a documented function of a class table as a method of that class.
---@param doc bgi.Doc
---@param classes table<string, bgi.Doc> by the local name of each one's table
local function attach_method(doc, classes)
  local variable, method = doc.code:match "^function ([%w_]+)[:.](%a[%w_]*)%("
  if doc.methods then
    classes[doc.code:match "^local ([%w_]+) =" or ""] = doc
  elseif classes[variable] and doc.text ~= "" and not doc.hidden then
    doc.name, doc.owner = method, classes[variable]
    table.insert(doc.owner.methods, doc)
  end
end

---Returns the annotation blocks of a source, keyed by the number of the line that follows each.
---@param source string
---@return table<integer, bgi.Doc>
local function parse_source(source)
  local docs, classes, line_number, doc = {}, {}, 0, nil
  for line in (source .. "\n\n"):gmatch "([^\r\n]*)\r?\n" do
    line_number = line_number + 1
    local annotation = line:match "^%s*%-%-%-(.*)"
    if doc and (not annotation or doc.name and (annotation:find "^@class" or annotation:find "^@alias")) then
      doc.code, docs[line_number] = line, doc
      attach_method(doc, classes)
      doc = nil
    end
    if annotation then
      doc = doc or { text = "", code = "", lines = {}, params = {}, returns = {}, fields = {} }
      parse_line(doc, annotation)
    end
  end
  return docs
end

local library, types = {}, {}
for _, path in ipairs(check.get_sorted_keys(sources)) do
  library["=bgi:" .. path] = parse_source(sources[path])
  for _, doc in pairs(library["=bgi:" .. path]) do
    if doc.methods or doc.alias then
      types[doc.name] = doc
    end
  end
end

---The library's classes and aliases, by name.
---@type table<string, bgi.Doc>
annotations.types = types

---Returns the annotations of a library or user function. For a callable table, returns those of its class.
---@param value any
---@return bgi.Doc?
function annotations.find_doc(value)
  local f = type(value) == "table" and (debug.getmetatable(value) or {}).__call or value
  if type(f) ~= "function" then
    return nil
  end
  local info = debug.getinfo(arguments.unwrap(f), "S")
  local file <close> = info.source:find "^@" and io.open(info.source:sub(2)) or nil
  local docs = file and parse_source(file:read "a") or library[info.source] or {}
  for line = f == value and 0 or info.linedefined, 1, -1 do
    if docs[line] and docs[line].callable then
      return docs[line]
    end
  end
  return docs[info.linedefined]
end

---Returns the fields of a class, including inherited ones, or of a table type such as `{ sd: number }`.
---@param type string
---@return bgi.DocItem[]
function annotations.list_fields(type)
  local class, fields = types[type:gsub("%?$", "")], {}
  if class and class.methods then
    table.move(class.fields, 1, #class.fields, 1, fields)
    for parent in class.parents:gmatch "[%w_.]+" do
      local inherited = annotations.list_fields(parent)
      table.move(inherited, 1, #inherited, #fields + 1, fields)
    end
  end
  for name, optional in (type:match "^{(.*)}$" or ""):gsub("%b()", ""):gsub("%b{}", ""):gmatch "([%w_]+)(%??):" do
    fields[#fields + 1] = { name = name, optional = optional == "?", type = "", text = "" }
  end
  return fields
end

return annotations
