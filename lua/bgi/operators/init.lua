-- Forward operators. Each is a function of one field or of a batch of them, and is differentiable to any order.
-- A grid's axes are { down, across } or { deep, down, across }, in the order of a field's indices, and positions start
-- at its first node.

local forward = {}

---@class bgi.ConductionOptions
---@field size? integer[] a grid's nodes, as { rows, columns } or { layers, rows, columns }, with the edges included
---@field length? number|number[] the grid's sides (1)
---@field mesh? bgi.Mesh in place of a grid; its directions are x, y and z, and `at` takes physical tags
---@field source? number|bgi.Tensor|function heat per unit volume: a number, by node, by cell, or by case and node (0)
---@field point_sources? table `{ at = positions, strength = ... }`
---@field boundary? table[] `{ at, value }` or `{ at, flux, transfer, ambient }`; the rest is insulated (all edges 0)
---@field reaction? number|bgi.Tensor|function heat lost per unit volume and temperature
---@field per? "node"|"cell" where the conductivity is given ("node", and on a mesh "cell")
---@field anisotropic? boolean the conductivity is a tensor's entries 11, 22, 12, or 11, 22, 33, 12, 13, 23 (false)
---@field transient? table `{ time, steps, every, storage, initial }`; loads may then be functions of time
---@field sensors? number[][]|bgi.Tensor positions to observe instead of the whole field
---@field solver? "direct"|"iterative" (iterative in 3-D above 8,000 nodes)

---Heat conduction by finite elements: from the conductivity k to the u with -div(k grad u) = source.
---@param options bgi.ConductionOptions
---@return fun(conductivity: bgi.Tensor): bgi.Tensor
function forward.conduction(options)
  return require "bgi.operators.conduction" (options)
end

---@class bgi.ElasticityOptions
---@field size? integer[] a grid's nodes, as { rows, columns } or { layers, rows, columns }, with the edges included
---@field length? number|number[] the grid's sides (1)
---@field mesh? bgi.Mesh in place of a grid; its directions are x, y and z, and `at` takes physical tags
---@field form? "incompressible"|"plane_stress"|"plane_strain" the first is plane stress too ("incompressible")
---@field poisson? number|bgi.Tensor Poisson's ratio, for the two compressible forms and in 3-D
---@field boundary table[] `{ at, down, across, traction = { down, across }, stiffness }`; the rest is free
---@field force? table per unit volume, as `{ down = ..., across = ... }`
---@field point_forces? table `{ at = positions, down = ..., across = ... }`
---@field per? "node"|"cell" where the shear modulus is given ("node", and on a mesh "cell")
---@field measure? "both"|"deep"|"down"|"across"|"x"|"y"|"z" the components of the result ("both")
---@field sensors? number[][]|bgi.Tensor positions to observe instead of the whole field
---@field solver? "direct"|"iterative" (iterative in 3-D above 8,000 nodes, or 30,000 if poisson > 0.49)

---Linear elasticity by finite elements: from the shear modulus to the displacement in each direction.
---@param options bgi.ElasticityOptions
---@return fun(shear_modulus: bgi.Tensor): bgi.Tensor
function forward.elasticity(options)
  return require "bgi.operators.elasticity" (options)
end

---@class bgi.EitOptions
---@field mesh bgi.Mesh from `bgi.load_mesh` or `bgi.disc_mesh`
---@field currents number[][]|bgi.Tensor into each electrode, with one injection in each row
---@field contact_impedance number|number[]|bgi.Tensor one for all electrodes, or one for each
---@field electrodes? any[] each one's physical tag, name or node mask (the tags 1, 2, ...)
---@field measurements? number[][]|bgi.Tensor weights of the electrodes' potentials, one set in each row (the identity)
---@field per? "node"|"cell" where the conductivity is given ("cell")
---@field interior? boolean append the potential at each of `mesh.nodes` to each row (false)

---Electrical impedance tomography by the complete electrode model: from the conductivity to the voltages, one row for
---each injection. The electrodes' potentials sum to zero.
---@param options bgi.EitOptions
---@return fun(conductivity: bgi.Tensor): bgi.Tensor
function forward.eit(options)
  return require "bgi.operators.eit" (options)
end

---@class bgi.DiffusionOptions
---@field size integer[] nodes, as { rows, columns }, with the edges included
---@field length? number|number[] the domain's sides (1)
---@field diffusivity number
---@field time number

---Uniform diffusion with a zero edge, exact in time: from the initial field to the field at a later time.
---@param options bgi.DiffusionOptions
---@return fun(initial: bgi.Tensor): bgi.Tensor
function forward.diffusion(options)
  return require "bgi.operators.diffusion" (options)
end

---@class bgi.RadonOptions
---@field size integer[] pixels, as { rows, columns }
---@field angles_deg number[]|bgi.Tensor a view at an angle measures along x cos + y sin, with x to the right and y up
---@field detectors integer
---@field pixel_size? number a pixel's side, in the unit of all other lengths (1)
---@field detector_spacing? number (the projection of one pixel at the axis of rotation)
---@field detector_center? number the detector behind the axis of rotation, counted from 1 (the middle)
---@field rotation_center? number[] the axis, as { x, y } from the image's center ({ 0, 0 })
---@field source_distance? number from the axis, for a fan beam (a parallel beam)
---@field detector_distance? number from the axis to the flat detector, for a fan beam
---@field precision? "float32"|"float64" of the arithmetic; the result has the input's dtype (the input's)

---Computed tomography in parallel or fan beam: from an image to its line integrals, one row per angle.
---@param options bgi.RadonOptions
---@return bgi.Radon
function forward.radon(options)
  return require "bgi.operators.radon" (options)
end

---@class bgi.MriOptions
---@field kspace? bgi.Tensor coils x rows x columns x 2, with the zero frequency in the center; 0 or NaN if not sampled
---@field sensitivities? bgi.Tensor coils x rows x columns x 2 (estimated from the fully sampled center of `kspace`)
---@field mask? bgi.Tensor rows x columns, 1 where sampled and 0 elsewhere (the samples of `kspace`, or all)

---Cartesian multi-coil MRI: from an image to the centered, unitary Fourier transform of what each coil sees.
---@param options bgi.MriOptions
---@return bgi.Mri
function forward.mri(options)
  return require "bgi.operators.mri" (options)
end

return require("bgi.util.check").make_strict("forward", forward)
