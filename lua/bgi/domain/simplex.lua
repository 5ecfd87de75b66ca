-- Lagrange elements of order 1 and 2 on triangles and tetrahedra with straight edges. Shape functions are polynomials
-- in the barycentric coordinates, so all integrals are exact. The vertices come first, then the edges in VTK's order.

local simplex = {}

---@alias bgi.Monomial { coefficient: number, [integer]: integer } the indices of its barycentric factors
---@alias bgi.Polynomial bgi.Monomial[]

local EDGES = { { 1, 2 }, { 2, 3 }, { 1, 3 }, { 1, 4 }, { 2, 4 }, { 3, 4 } }

---Returns the vertex pairs of a point, a line, a triangle or a tetrahedron.
---@param dimension integer
---@return integer[][]
function simplex.list_edges(dimension)
  return table.move(EDGES, 1, dimension * (dimension + 1) // 2, 1, {})
end

---@param dimension integer
---@param order integer
---@return bgi.Polynomial[]
function simplex.list_shape_functions(dimension, order)
  local functions = {}
  for i = 1, dimension + 1 do
    functions[i] = order == 1 and { { i, coefficient = 1 } } or { { i, i, coefficient = 2 }, { i, coefficient = -1 } }
  end
  for _, edge in ipairs(order == 2 and simplex.list_edges(dimension) or {}) do
    functions[#functions + 1] = { { edge[1], edge[2], coefficient = 4 } }
  end
  return functions
end

---@param polynomial bgi.Polynomial
---@param barycentric number[]
---@return number
function simplex.evaluate_polynomial(polynomial, barycentric)
  local sum = 0
  for _, monomial in ipairs(polynomial) do
    local product = monomial.coefficient
    for _, vertex in ipairs(monomial) do
      product = product * barycentric[vertex]
    end
    sum = sum + product
  end
  return sum
end

---Returns the derivative with respect to one barycentric coordinate.
---@param polynomial bgi.Polynomial
---@param vertex integer
---@return bgi.Polynomial
function simplex.differentiate_polynomial(polynomial, vertex)
  local derivative = {}
  for _, monomial in ipairs(polynomial) do
    for index, factor in ipairs(monomial) do
      if factor == vertex then
        derivative[#derivative + 1] = { coefficient = monomial.coefficient, table.unpack(monomial) }
        table.remove(derivative[#derivative], index)
      end
    end
  end
  return derivative
end

---The mean of a monomial with exponents a over a simplex of dimension d is d! a! / (d + |a|)!.
---@param factors integer[]
---@param dimension integer
---@param opposite_vertex? integer
---@return number
local function average_monomial(factors, dimension, opposite_vertex)
  local exponents, mean = {}, 1
  for degree, vertex in ipairs(factors) do
    exponents[vertex] = (exponents[vertex] or 0) + 1
    mean = mean * exponents[vertex] / (dimension + degree - (opposite_vertex and 1 or 0))
  end
  return exponents[opposite_vertex] and 0 or mean
end

---Returns the mean of a product over the element, or over the facet opposite a vertex.
---@param first bgi.Polynomial
---@param second bgi.Polynomial
---@param dimension integer
---@param opposite_vertex? integer
---@return number
function simplex.average_product(first, second, dimension, opposite_vertex)
  local sum = 0
  for _, a in ipairs(first) do
    for _, b in ipairs(second) do
      local factors = table.move(b, 1, #b, #a + 1, { table.unpack(a) })
      sum = sum + a.coefficient * b.coefficient * average_monomial(factors, dimension, opposite_vertex)
    end
  end
  return sum
end

---@param a number[]
---@param b number[]
---@return number[]
local function compute_cross_product(a, b)
  return { a[2] * b[3] - a[3] * b[2], a[3] * b[1] - a[1] * b[3], a[1] * b[2] - a[2] * b[1] }
end

---Returns an element's signed volume, and the gradients of its barycentric coordinates.
---@param points number[][]
---@param element integer[]
---@return number, number[][]
function simplex.compute_geometry(points, element)
  local origin, edges = points[element[1]], { {}, {}, { 0, 0, 1 } }
  local dimension = #origin
  for i = 1, dimension do
    local point = points[element[i + 1]]
    edges[i] = { point[1] - origin[1], point[2] - origin[2], (point[3] or 0) - (origin[3] or 0) }
  end
  local gradients = { { 0, 0, 0 } }
  for i = 1, dimension do
    gradients[i + 1] = compute_cross_product(edges[i % 3 + 1], edges[(i + 1) % 3 + 1])
  end
  local determinant = edges[1][1] * gradients[2][1] + edges[1][2] * gradients[2][2] + edges[1][3] * gradients[2][3]
  for i = 2, dimension + 1 do
    for axis = 1, 3 do
      gradients[i][axis] = gradients[i][axis] / determinant
      gradients[1][axis] = gradients[1][axis] - gradients[i][axis]
    end
  end
  return determinant / (dimension == 2 and 2 or 6), gradients
end

---Returns the minimum and maximum corners of an element's bounding box.
---@param points number[][]
---@param element integer[]
---@return number[], number[]
function simplex.compute_bounds(points, element)
  local low, high = { table.unpack(points[element[1]]) }, { table.unpack(points[element[1]]) }
  for i = 2, #low + 1 do
    for axis, coordinate in ipairs(points[element[i]]) do
      low[axis], high[axis] = math.min(low[axis], coordinate), math.max(high[axis], coordinate)
    end
  end
  return low, high
end

return simplex
