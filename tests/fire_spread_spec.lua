local bgi = require "bgi"
local numeric = require "numeric"
local fire, assert_fails = bgi.fire, numeric.assert_fails

local SIZE, CENTER, UNBURNED = 81, 41, 1e5
local north = bgi.linspace(CENTER - 1, 1 - CENTER, SIZE):reshape { -1, 1 }
local east = bgi.linspace(1 - CENTER, CENTER - 1, SIZE)

local function run_spread(options)
  options.fuel, options.ignition = options.fuel or bgi.ones { SIZE, SIZE }, options.ignition or { CENTER, CENTER }
  options.head_m_per_h, options.hours = options.head_m_per_h or 60, options.hours or UNBURNED
  return fire.spread(options)
end

-- Returns the hours to each cell at one cell per hour downwind, from the polar equation of an ellipse about its focus.
local function compute_exact_arrival(heading_deg, length_to_breadth)
  local e, heading = math.sqrt(1 - length_to_breadth ^ -2), math.rad(heading_deg)
  local downwind = north * math.cos(heading) + east * math.sin(heading)
  return (bgi.sqrt(north * north + east * east) - e * downwind) / (1 - e)
end

local function assert_within(minimum, maximum, ratio)
  local message = ("%s to %s"):format(ratio:min(), ratio:max())
  assert(ratio:min():item() >= minimum and ratio:max():item() <= maximum, message)
end

local function measure_burned_km2(arrival, hours)
  return bgi.less(arrival, hours or 72):sum():item() * 0.06 ^ 2
end

describe("fire.spread", function()
  it("is never earlier than the exact ellipse, and at most 1.6% later in every cell", function()
    for _, length_to_breadth in ipairs { 1, 2, 4, 8 } do
      for _, heading_deg in ipairs { 0, 3, 45, 122, 270 } do
        local arrival = run_spread { heading_deg = heading_deg, length_to_breadth = length_to_breadth }
        local exact = compute_exact_arrival(heading_deg, length_to_breadth)
        assert_within(1 - 1e-9, 1.016, (arrival + 1e-9) / (exact + 1e-9))
      end
    end
  end)

  it("follows a changing rate, and stops while it is 0", function()
    local arrival = run_spread { head_m_per_h = { 120, 0, 30, 240 }, hours = 40, ignition_hours = 5 }
    -- By hour 10 it has run 10 cells, by hour 20 no more, and by hour 30 another 5.
    for cells, hours in pairs { [0] = 5, [4] = 7, [12] = 24, [35] = 35 } do
      assert.near(hours, arrival:get(CENTER, CENTER + cells), 1e-9)
    end
    assert.equal(40, arrival:get(1, 1))
  end)

  it("burns the sum of two ellipses when the wind turns", function()
    local arrival = run_spread { heading_deg = { 0, 90 }, length_to_breadth = 2, hours = 60 }
    -- The support function of a Minkowski sum is the sum of the support functions.
    local semi_major = 30 / (1 + math.sqrt(0.75))
    for angle = 0, 330, 30 do
      local exact = 0
      for _, turn in ipairs { math.rad(angle), math.rad(angle - 90) } do
        local support = semi_major * math.sqrt(math.cos(turn) ^ 2 + math.sin(turn) ^ 2 / 4)
        exact = exact + (30 - semi_major) * math.cos(turn) + support
      end
      local along = north * math.cos(math.rad(angle)) + east * math.sin(math.rad(angle))
      assert.near(exact - 0.5, (along * bgi.less(arrival, 60)):max():item(), 0.8)
    end
  end)

  it("refracts into other fuel by Fermat's principle", function()
    local fuel = bgi.ones({ SIZE, SIZE }):set({}, { 51, SIZE }, 0.25)
    local min_hours = math.huge
    for row_offset = 0, 30, 0.01 do
      local hours = math.sqrt(9.5 ^ 2 + row_offset ^ 2) + 4 * math.sqrt(20.5 ^ 2 + (30 - row_offset) ^ 2)
      min_hours = math.min(min_hours, hours)
    end
    assert.near(1.01, run_spread({ fuel = fuel }):get(CENTER + 30, CENTER + 30) / min_hours, 0.01)
  end)

  it("does not jump a firebreak one cell wide, straight or diagonal", function()
    local wall = run_spread { fuel = bgi.ones({ SIZE, SIZE }):set({}, 50, 0), heading_deg = 85, length_to_breadth = 8 }
    assert.equal(UNBURNED, wall:slice({}, { 50, SIZE }):min():item())
    assert.is_true(wall:slice({}, { 1, 49 }):max():item() < UNBURNED)
    local diagonal = run_spread { fuel = 1 - bgi.equal(north + east, 9), heading_deg = 45, length_to_breadth = 5 }
    numeric.assert_close(bgi.less(north + east, 9), bgi.less(diagonal, UNBURNED))
  end)

  it("reports the cause of invalid input", function()
    for pattern, options in pairs {
      ["outside the 81x81 cells"] = { ignition = { 82, 1 } },
      ["row 2, column 3 is %-1"] = { fuel = bgi.ones({ SIZE, SIZE }):set(2, 3, -1) },
      ["no fuel at the ignition"] = { fuel = bgi.zeros { SIZE, SIZE } },
      ["from 1 to 8, but is 9"] = { length_to_breadth = 9 },
      ["rate must be finite"] = { head_m_per_h = { 1, 0 / 0 } },
      ["heading_deg must be a number, or a list as long"] = { head_m_per_h = { 1, 2 }, heading_deg = { 1, 2, 3 } },
      ["before 72, but is at 80"] = { hours = 72, ignition_hours = 80 },
    } do
      assert_fails(pattern, function() run_spread(options) end)
    end
  end)
end)

describe("a containment line", function()
  it("stops a fire that arrives after its hour, and not one that arrives before", function()
    local function run_with_line(hour) -- 20 cells east of the ignition, and so reached at hour 20
      local held_hours = bgi.full({ SIZE, SIZE }, UNBURNED):set({}, { CENTER + 20, CENTER + 25 }, hour)
      return run_spread { held_hours = held_hours }
    end
    local free, held = run_spread {}, run_with_line(19)
    assert.equal(UNBURNED, held:slice({}, { CENTER + 20, -1 }):min():item())
    numeric.assert_close(free:slice({}, { 1, CENTER + 19 }), held:slice({}, { 1, CENTER + 19 }), 1e-9)
    assert.near(30, run_with_line(26):get(CENTER, CENTER + 30), 1e-9)
    assert_fails("held_hours must be 81x81", function() run_spread { held_hours = bgi.ones { 3, 3 } } end)
  end)
end)

describe("fire.random", function()
  it("makes whole fires of real sizes that burn mostly in the afternoon", function()
    local rng, areas, afternoon, total = bgi.rng(1), {}, 0, 0
    for fire_index = 1, 12 do
      local arrival = fire.random(rng)
      assert.same({ 512, 512 }, arrival:shape())
      assert.equal(72, arrival:max():item())
      assert.is_true(arrival:min():item() <= 24)
      assert.equal(measure_burned_km2(arrival), measure_burned_km2(arrival:slice({ 2, 511 }, { 2, 511 })))
      -- 15:00 at 120 W is 23:00 UTC.
      local late_day = bgi.greater(bgi.cos((arrival - 23) * (math.pi / 12)), 0) * bgi.less(arrival, 72)
      areas[fire_index] = measure_burned_km2(arrival)
      afternoon, total = afternoon + late_day:sum():item() * 0.06 ^ 2 / areas[fire_index], total + 1
    end
    table.sort(areas)
    assert.is_true(areas[1] >= 5 and areas[1] < 30 and areas[12] > 60 and areas[12] <= 300)
    assert.is_true(afternoon / total > 0.6)
  end)

  it("gives one fire for one seed at any thread count", function()
    local function draw_fire(seed) return fire.random(bgi.rng(seed), { size = 64, cell_m = 480 }) end
    local one = numeric.run_with_threads(1, function() return draw_fire(4) end)
    numeric.assert_close(one, numeric.run_with_threads(3, function() return draw_fire(4) end), 0)
    assert.is_true(bgi.abs(one - draw_fire(5)):max():item() > 1)
  end)

  it("reports that no fire fits the map", function()
    assert_fails("no fire of 5 to 300 km2 that fits", function() fire.random(bgi.rng(1), { size = 16 }) end)
  end)
end)

describe("fire.augmented", function()
  -- A strip of 6 by 1.2 km in cells of 30 m, which takes 10 hours to burn from its left end.
  local strip = bgi.full({ 60, 260 }, 172800.5)
  strip:set({ 11, 50 }, { 31, 230 }, bgi.linspace(600, 36600, 200):broadcast { 40, 200 })
  local options = { map_cell_m = 30, unit = "seconds", size = 256, shift_m = 2000 }

  it("rotates, shifts and delays a map, and preserves its area, length and times", function()
    local draw_fire, rng = fire.augmented({ strip }, options), bgi.rng(2)
    local headings, indices = {}, bgi.linspace(1, 256, 256)
    for fire_index = 1, 8 do
      local arrival = draw_fire(rng)
      local start = arrival:min():item()
      local function compute_centroid(from, to)
        local part = bgi.greater_equal(arrival, start + from) * bgi.less(arrival, start + to)
        part = part / part:sum()
        return (part * indices:reshape { -1, 1 }):sum():item(), (part * indices):sum():item()
      end
      assert.near(7.2, measure_burned_km2(arrival), 0.1)
      assert.is_true(start >= 0 and start < 24.1)
      assert.equal(measure_burned_km2(arrival), measure_burned_km2(arrival, start + 10.01))
      local row, column = compute_centroid(0, 5)
      local to_row, to_column = compute_centroid(5, 11)
      assert.near(3000, 60 * math.sqrt((to_row - row) ^ 2 + (to_column - column) ^ 2), 60)
      assert.is_true(60 * math.abs((row + to_row) / 2 - 128.5) < 2060)
      headings[fire_index] = math.atan(to_row - row, to_column - column)
    end
    assert.is_true(bgi.tensor(headings):sd():item() > 1)
  end)

  it("treats NaN as unburned", function()
    local draw_fire = fire.augmented(bgi.where(bgi.less(strip, 1e5), strip, 0 / 0), options)
    assert.near(7.2, measure_burned_km2(draw_fire(bgi.rng(1))), 0.1)
  end)

  it("rejects a map that would be cropped, is in another unit, or does not burn", function()
    assert_fails("would leave a map", function() fire.augmented(strip, { map_cell_m = 200, unit = "seconds" }) end)
    assert_fails("give its `unit`", function() fire.augmented(strip, { map_cell_m = 30 }) end)
    assert_fails("nothing burns in map 2", function() fire.augmented({ strip, bgi.ones { 3, 3 } }, options) end)
  end)
end)
