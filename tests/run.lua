-- Runs the busted tests inside bgi: `./bgi tests/run.lua [FILE...] [busted's options]`.
require "busted.runner" { standalone = false }
