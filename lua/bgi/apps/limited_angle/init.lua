-- Limited-angle tomography of acrylic discs with holes, as scanned for the Helsinki Tomography Challenge 2022.

local scans = require "bgi.apps.limited_angle.scan"

return {
  pairs = require "bgi.apps.limited_angle.pairs",
  read = scans.read,
  sample = require "bgi.apps.limited_angle.sample",
  score = require "bgi.apps.limited_angle.metrics",
  simulate = scans.simulate,
}
