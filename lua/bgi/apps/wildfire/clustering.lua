-- Finds the fire among detections by single-linkage clustering in space and time. A cluster's size is the area that it
-- covers, not its detection count: a gas flare is detected on every pass, but always at one location.
--
-- A fast fire leaves gaps, where the ground burned and cooled between passes. So clusters that appear within a day of
-- each other are linked over longer distances. Geostationary pixels would link separate fires, and are assigned last.

local check = require "bgi.util.check"
local detections = require "bgi.apps.wildfire.detections"
local orbits = require "bgi.apps.wildfire.orbits"
local time = require "bgi.apps.wildfire.time"

local clustering = {}

local SETTINGS = {
  site_m = 500, -- the voxel size that measures a cluster's area
  link_seconds = 4 * time.DAY,
  footprint_margin = 1.1, -- diagonally adjacent pixels are one footprint apart, with some position error
  max_near_distance_m = 10e3,
  competitor_fraction = 0.25, -- a second cluster of this relative size makes the choice ambiguous
  min_competitor_site_count = 4,
  listed_count = 5,
  max_start_difference_seconds = 26 * time.HOUR, -- of the parts of one fire, which a daily night pass detects
  visit_seconds = 3 * time.HOUR,
  gap_factor = 2, -- of link_m, between those parts
  cooled_gap_factor = 5, -- likewise, from a part that burned at night and then cooled
  max_near_fire_distance_m = 60e3, -- from `near` to the first detection of a cluster that is extended
  max_geostationary_distance_m = 6000,
}

---@class (private) bgi.FireCluster
---@field rows bgi.FirmsRow[]
---@field size integer its number of sites
---@field first integer the index of its first row
---@field sites number[][] their Earth-centered coordinates

---Returns Earth-centered coordinates in meters, which are continuous at the poles and at 180 degrees.
---@param location { latitude: number, longitude: number }
---@return number[]
local function to_cartesian(location)
  local north, east = math.rad(location.latitude), math.rad(location.longitude)
  local axis_distance = orbits.EARTH_RADIUS_M * math.cos(north)
  return { axis_distance * math.cos(east), axis_distance * math.sin(east), orbits.EARTH_RADIUS_M * math.sin(north) }
end

---@param a number[]
---@param b number[]
---@return number
local function compute_distance(a, b)
  return math.sqrt((a[1] - b[1]) ^ 2 + (a[2] - b[2]) ^ 2 + (a[3] - b[3]) ^ 2)
end

---Returns the key of the voxel that contains a point. Adjacent keys differ by 1, 2^20 or 2^40.
---@param point number[]
---@param voxel_size number
---@return integer
local function get_voxel_key(point, voxel_size)
  local key = 0
  for axis = 1, 3 do
    key = key + math.floor(point[axis] / voxel_size) * (1 << 20 * (axis - 1))
  end
  return key
end

---@param site table
---@return table
local function find_root(site)
  while site.parent do
    site.parent = site.parent.parent or site.parent
    site = site.parent
  end
  return site
end

---Unites a site with the recently detected sites within `link_m`, or within the footprint of either.
---@param site table
---@param voxels table<integer, table[]>
---@param voxel_size number at least any link distance
---@param link_m number
local function link_neighbors(site, voxels, voxel_size, link_m)
  local voxel_key = get_voxel_key(site, voxel_size)
  for step = 0, 26 do
    local key = voxel_key + (step % 3 - 1) + (step // 3 % 3 - 1) * (1 << 20) + (step // 9 - 1) * (1 << 40)
    for _, other in ipairs(voxels[key] or {}) do
      local is_recent = site.last_seconds - other.last_seconds <= SETTINGS.link_seconds
      local max_distance = math.max(link_m, SETTINGS.footprint_margin * math.max(site.footprint_m, other.footprint_m))
      if is_recent and compute_distance(site, other) <= max_distance and find_root(site) ~= find_root(other) then
        find_root(site).parent = find_root(other)
      end
    end
  end
end

---@param clusters bgi.FireCluster[]
---@return bgi.FireCluster[] clusters the largest first
local function sort_clusters(clusters)
  table.sort(clusters, function(a, b) return a.size > b.size or a.size == b.size and a.first < b.first end)
  return clusters
end

---@param point number[]
---@param sites number[][]
---@return number
local function compute_min_distance(point, sites)
  local distance = math.huge
  for _, site in ipairs(sites) do
    distance = math.min(distance, compute_distance(point, site))
  end
  return distance
end

---Returns whether a smaller cluster is a part of a fire, beyond a gap that burned and cooled between passes.
---Agricultural burns are rarely detected at night, and flares and other fires do not cool at once.
---@param fire bgi.FireCluster
---@param start_seconds number the time of the first detection of its main part
---@param part bgi.FireCluster
---@param link_m number
---@return boolean
local function is_detached_part(fire, start_seconds, part, link_m)
  local first_row = part.rows[1]
  if math.abs(first_row.seconds - start_seconds) > SETTINGS.max_start_difference_seconds then
    return false
  end
  local is_night = math.abs((first_row.seconds / time.HOUR + first_row.longitude / 15) % 24 - 12) > 7
  local has_cooled = part.rows[#part.rows].seconds <= start_seconds + SETTINGS.visit_seconds
  local max_gap_m = link_m * (is_night and has_cooled and SETTINGS.cooled_gap_factor or SETTINGS.gap_factor)
  for _, site in ipairs(part.sites) do
    if compute_min_distance(site, fire.sites) <= max_gap_m then
      return true
    end
  end
  return false
end

---Moves the detached parts of a fire from the smaller clusters to its own.
---@param clusters bgi.FireCluster[] the largest first
---@param fire_index integer
---@param link_m number
local function merge_detached_parts(clusters, fire_index, link_m)
  local fire, index = clusters[fire_index], fire_index + 1
  local start_seconds = fire.rows[1].seconds -- fixed, so that links do not chain in time
  while clusters[index] do
    if is_detached_part(fire, start_seconds, clusters[index], link_m) then
      local part = table.remove(clusters, index)
      table.move(part.rows, 1, #part.rows, #fire.rows + 1, fire.rows)
      table.move(part.sites, 1, #part.sites, #fire.sites + 1, fire.sites)
      fire.size, fire.first, index = #fire.sites, math.min(fire.first, part.first), fire_index
    end
    index = index + 1
  end
  detections.sort_stable(fire.rows, "seconds")
end

---Extends the clusters that may be the fire: the largest few, or those around `near`.
---@param clusters bgi.FireCluster[] the largest first
---@param link_m number
---@param near? number[] latitude and longitude
---@return bgi.FireCluster[] clusters the largest first
function clustering.bridge_gaps(clusters, link_m, near)
  local location = near and to_cartesian { latitude = near[1], longitude = near[2] }
  for index, cluster in ipairs(clusters) do
    local is_candidate = index <= SETTINGS.listed_count
      or location and compute_distance(location, cluster.sites[1]) <= SETTINGS.max_near_fire_distance_m
    if is_candidate and cluster.size >= SETTINGS.min_competitor_site_count then
      merge_detached_parts(clusters, index, link_m)
    end
  end
  return sort_clusters(clusters)
end

---Returns the geostationary rows that are near a fire, and nearer to it than to any other cluster.
---@param rows bgi.FirmsRow[]
---@param fire bgi.FireCluster
---@param clusters bgi.FireCluster[]
---@return bgi.FirmsRow[]
function clustering.select_geostationary(rows, fire, clusters)
  ---@param point number[]
  ---@return boolean
  local function is_nearest_to_fire(point)
    local distance = compute_min_distance(point, fire.sites)
    for _, cluster in ipairs(distance <= SETTINGS.max_geostationary_distance_m and clusters or {}) do
      if cluster ~= fire and compute_min_distance(point, cluster.sites) < distance then
        return false
      end
    end
    return distance <= SETTINGS.max_geostationary_distance_m
  end
  local selected, is_selected_by_site = {}, {}
  for _, row in ipairs(rows) do
    local point = to_cartesian(row)
    local key = get_voxel_key(point, SETTINGS.site_m)
    if is_selected_by_site[key] == nil then
      is_selected_by_site[key] = is_nearest_to_fire(point)
    end
    local is_recent = row.seconds >= fire.rows[1].seconds - SETTINGS.max_start_difference_seconds
    selected[#selected + 1] = is_recent and is_selected_by_site[key] and row or nil
  end
  return selected
end

---@param rows bgi.FirmsRow[] sorted by time
---@param link_m number
---@return bgi.FireCluster[] clusters the largest first
function clustering.cluster_rows(rows, link_m)
  local voxel_size = link_m
  for _, row in ipairs(rows) do
    voxel_size = math.max(voxel_size, SETTINGS.footprint_margin * row.footprint_m)
  end
  -- A site is one voxel, for as long as its detections are at most link_seconds apart.
  local sites, row_sites, voxels = {}, {}, {}
  for index, row in ipairs(rows) do
    local point = to_cartesian(row) --[[@as table]]
    local patch, voxel_key = get_voxel_key(point, SETTINGS.site_m), get_voxel_key(point, voxel_size)
    local site = sites[patch]
    if not site or row.seconds - site.last_seconds > SETTINGS.link_seconds then
      site, sites[patch], voxels[voxel_key] = point, point, voxels[voxel_key] or {}
      table.insert(voxels[voxel_key], site)
    end
    if site.last_seconds ~= row.seconds or row.footprint_m > site.footprint_m then
      site.last_seconds, site.footprint_m = row.seconds, math.max(site.footprint_m or 0, row.footprint_m)
      link_neighbors(site, voxels, voxel_size, link_m)
    end
    row_sites[index] = site
  end
  local clusters = {}
  for index, site in ipairs(row_sites) do
    local root = find_root(site)
    if not root.cluster then
      root.cluster = { rows = {}, sites = {}, size = 0, first = index }
      clusters[#clusters + 1] = root.cluster
    end
    table.insert(root.cluster.rows, rows[index])
    root.cluster.sites[#root.cluster.sites + 1] = not site.is_counted and site or nil
    root.cluster.size, site.is_counted = #root.cluster.sites, true
  end
  return sort_clusters(clusters)
end

---Returns a description such as "412 detections from 2020-09-06T20:12:00Z at 34.2334, -117.9567".
---@param cluster bgi.FireCluster
---@return string
function clustering.describe_cluster(cluster)
  local first, count = cluster.rows[1], #cluster.rows
  local message = "%d detection%s from %s at %.4f, %.4f"
  local timestamp = time.format_iso(first.seconds)
  return message:format(count, count == 1 and "" or "s", timestamp, first.latitude, first.longitude)
end

---Returns the clusters within `link_m` of a location, or else the nearest one.
---@param clusters bgi.FireCluster[]
---@param near number[] latitude and longitude
---@param link_m number
---@return bgi.FireCluster[]
function clustering.filter_near(clusters, near, link_m)
  local location = to_cartesian { latitude = near[1], longitude = near[2] }
  local nearby, nearest, min_distance = {}, clusters[1], math.huge
  for _, cluster in ipairs(clusters) do
    local distance = math.huge
    for _, row in ipairs(cluster.rows) do
      distance = math.min(distance, compute_distance(to_cartesian(row), location))
    end
    nearby[#nearby + 1] = distance <= link_m and cluster or nil
    nearest, min_distance = distance < min_distance and cluster or nearest, math.min(distance, min_distance)
  end
  if min_distance > math.max(SETTINGS.max_near_distance_m, link_m) then
    local message = "fire.read: nothing burns near latitude %g, longitude %g; the nearest fire is %.0f km away: %s"
    check.raise_error(message, near[1], near[2], min_distance / 1000, clustering.describe_cluster(nearest))
  end
  return nearby[1] and nearby or { nearest }
end

---Returns the dominant cluster, which must cover most of the total area and have no competitor.
---@param clusters bgi.FireCluster[]
---@param source string names the files
---@return bgi.FireCluster
function clustering.select_fire(clusters, source)
  local total, descriptions = 0, {}
  for index, cluster in ipairs(clusters) do
    total = total + cluster.size
    descriptions[index] = index <= SETTINGS.listed_count and "\n  " .. clustering.describe_cluster(cluster) or nil
  end
  local min_competitor_size = SETTINGS.competitor_fraction * clusters[1].size
  min_competitor_size = math.max(min_competitor_size, SETTINGS.min_competitor_site_count)
  if 2 * clusters[1].size <= total or clusters[2] and clusters[2].size >= min_competitor_size then
    local message = "fire.read: there are several fires in %s; choose one by location, as near = { %.4f, %.4f }, or by "
      .. "`day`, or merge them with a larger link_m. The largest of %d:%s"
    local first_row = clusters[1].rows[1]
    check.raise_error(message, source, first_row.latitude, first_row.longitude, #clusters, table.concat(descriptions))
  end
  return clusters[1]
end

return clustering
