std = "lua54"
max_line_length = 120
self = false
ignore = { "581" } -- `not (x < y)` is how a check catches NaN too
files["tests"] = { std = "+busted" }
files["lua/bgi/cli/command.lua"] = { globals = { "arg" } }
files["lua/bgi/cli/mpi_io_redirect.lua"] = { globals = { "io", "loadfile", "dofile", "pairs" } }
