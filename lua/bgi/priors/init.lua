-- The priors that need no training by the user.

local check = require "bgi.util.check"

return check.make_strict("priors", {
  complex = require "bgi.priors.complex",
  ddpm = require "bgi.priors.ddpm",
  gaussian = require "bgi.priors.gaussian",
  generic = require "bgi.priors.generic",
  matern = require "bgi.priors.matern",
  parametric = require "bgi.priors.parametric",
  total_variation = require "bgi.priors.total_variation",
})
