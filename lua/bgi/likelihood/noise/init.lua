-- The noise models. `base.lua` describes the interface that they share.

local check = require "bgi.util.check"

return check.make_strict("noise", {
  complex = require "bgi.likelihood.noise.complex",
  correlated = require("bgi.likelihood.noise.correlated").new,
  fitted = require "bgi.likelihood.noise.fitted",
  gaussian = require "bgi.likelihood.noise.gaussian",
  poisson = require "bgi.likelihood.noise.poisson",
  striped = require "bgi.likelihood.noise.striped",
  student = require "bgi.likelihood.noise.student",
})
