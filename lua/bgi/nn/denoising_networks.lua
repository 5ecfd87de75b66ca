-- The rules of the layer types that a diffusion prior uses. All read the named scalar "sigma", the noise SD, whose
-- embedding sets a scale and a shift inside each residual block. Their last layer starts at zero.

local axes = require "bgi.tensor.axes"
local ops = require "bgi.tensor"

local denoising_networks = {}

local SETTINGS = {
  embedding_size = 64,
  embedding_gain = 1.5, -- gains multiply the initial weights
  branch_gain = 0.3, -- a residual branch starts small, so the network starts close to linear
  side_input_gain = 0.5,
}

---Of ln(sigma). Stored networks depend on them.
local FREQUENCIES = ops.tensor({ 0.25, 0.5, 0.75, 1, 1.5, 2 }, "float32")

---The kernels of a volume's blocks, which span each plane in turn. Each costs a third of a 3x3x3 one.
local DOWN_KERNELS, UP_KERNELS = { { 3, 1, 3 }, { 1, 3, 3 } }, { { 3, 3, 1 }, { 1, 3, 3 } }

---@param x bgi.Tensor
---@return bgi.Tensor
local function silu(x)
  return x * ops.sigmoid(x)
end

---A convolution of an image or a volume, or a dense layer on a vector.
---@param context bgi.LayerContext
---@param name string
---@param x bgi.Tensor
---@param width integer
---@param gain number
---@param kernel? integer|integer[] 3 by default
---@return bgi.Tensor
local function apply_linear(context, name, x, width, gain, kernel)
  local layer = { type = "dense", units = width, gain = gain, bias = true }
  if x:rank() > 1 then
    layer = { type = "conv", filters = width, gain = gain, bias = true, kernel = kernel or 3, stride = 1 }
  end
  return context:apply(name, layer, x)
end

---@param context bgi.LayerContext
---@return bgi.Tensor
local function embed_sigma(context)
  local angles = FREQUENCIES * ops.log(context:named "sigma")
  local features = ops.concat { ops.sin(angles), ops.cos(angles) }
  return silu(apply_linear(context, "embedding", features, SETTINGS.embedding_size, SETTINGS.embedding_gain))
end

---@param context bgi.LayerContext
---@param name string
---@param x bgi.Tensor
---@param embedding bgi.Tensor
---@param kernels? integer[][] of its two convolutions
---@return bgi.Tensor
local function apply_block(context, name, x, embedding, kernels)
  local first_kernel, second_kernel = table.unpack(kernels or {})
  local width = x:shape()[x:rank()]
  local scale = 1 + apply_linear(context, name .. ".scale", embedding, width, 0)
  local shift = apply_linear(context, name .. ".shift", embedding, width, 0)
  local hidden = silu(apply_linear(context, name .. ".first", silu(x), width, 1, first_kernel) * scale + shift)
  return x + apply_linear(context, name .. ".second", hidden, width, SETTINGS.branch_gain, second_kernel)
end

---The last layer has no activation, which at a high learning rate could saturate and stop every gradient.
---@param context bgi.LayerContext
---@param x bgi.Tensor
---@param embedding bgi.Tensor
---@param width integer
---@return bgi.Tensor
local function apply_output(context, x, embedding, width)
  local scale = 1 + apply_linear(context, "output_scale", embedding, x:shape()[x:rank()], 0)
  return apply_linear(context, "output", x * scale, width, 0)
end

---Repeats the last cell along each spatial axis of odd length.
---@param x bgi.Tensor with channels last
---@return bgi.Tensor
local function pad_to_even(x)
  for axis = 1, x:rank() - 1 do
    x = x:shape()[axis] % 2 == 1 and ops.concat({ x, axes.slice_axis(x, axis, { -1, -1 }) }, axis) or x
  end
  return x
end

---Averages blocks of two cells along each spatial axis.
---@param image bgi.Tensor
---@return bgi.Tensor
local function halve_image(image)
  return ops.downsample(pad_to_even(image))
end

---Rearranges each block of 2x2x2 voxels into the channels of one cell.
---@param volume bgi.Tensor
---@return bgi.Tensor
local function fold_voxels(volume)
  volume = pad_to_even(volume)
  local depth, height, width = table.unpack(volume:shape())
  local blocks = volume:reshape({ depth // 2, 2, height // 2, 2, width // 2, -1 }):transpose { 1, 3, 5, 2, 4, 6 }
  return blocks:reshape { depth // 2, height // 2, width // 2, -1 }
end

---The inverse of `fold_voxels`, with its padding.
---@param cells bgi.Tensor
---@return bgi.Tensor
local function unfold_voxels(cells)
  local depth, height, width = table.unpack(cells:shape())
  local blocks = cells:reshape({ depth, height, width, 2, 2, -1 }):transpose { 1, 4, 2, 5, 3, 6 }
  return blocks:reshape { 2 * depth, 2 * height, 2 * width, -1 }
end

---@param volume bgi.Tensor
---@param shape integer[]
---@return bgi.Tensor
local function crop_volume(volume, shape)
  return volume:slice({ 1, shape[1] }, { 1, shape[2] }, { 1, shape[3] })
end

---A U-Net on images of any size. Pooling divides the noise SD by 2, so each level also reads the pooled input,
---rescaled to unit variance: at a large sigma only the coarse levels resolve the signal.
---@package
---@param x bgi.Tensor rows x columns x channels, of unit variance
---@param layer { widths: integer[] }
---@param context bgi.LayerContext with the optional named image "position", and "signal_fraction", of the variance of x
---@return bgi.Tensor
function denoising_networks.apply_unet(x, layer, context)
  local embedding, position, signal_fraction = embed_sigma(context), context.values.position,
    context:named "signal_fraction"
  local skips, pooled = {}, x
  local hidden = apply_linear(context, "input1", position and ops.concat({ x, position }, 3) or x, layer.widths[1], 1)
  for level, width in ipairs(layer.widths) do
    if level > 1 then
      pooled = halve_image(pooled)
      local normalized = pooled / ops.sqrt(signal_fraction + (1 - signal_fraction) / 4 ^ (level - 1))
      hidden = apply_linear(context, "widen" .. level, halve_image(hidden), width, 1, 1)
        + apply_linear(context, "input" .. level, normalized, width, SETTINGS.side_input_gain)
    end
    hidden = apply_block(context, "down" .. level, hidden, embedding)
    skips[level] = hidden
  end
  for level = #layer.widths - 1, 1, -1 do
    local rows, columns, width = table.unpack(skips[level]:shape())
    local enlarged = ops.upsample(apply_linear(context, "narrow" .. level, hidden, width, SETTINGS.side_input_gain, 1))
    hidden = apply_block(context, "up" .. level, enlarged:slice({ 1, rows }, { 1, columns }) + skips[level], embedding)
  end
  return apply_output(context, hidden, embedding, x:shape()[3])
end

---The same design for volumes, at a low cost for each voxel: every level works on folded voxels, and its blocks have
---planar kernels. The last layer is transposed, so that its depth taps are summed on the side with few channels.
---@package
---@param x bgi.Tensor depth x height x width x channels, of unit variance
---@param layer { widths: integer[] }
---@param context bgi.LayerContext as for `apply_unet`
---@return bgi.Tensor
function denoising_networks.apply_volume_unet(x, layer, context)
  local embedding, position, skips, pooled = embed_sigma(context), context.values.position, {}, x
  local signal_fraction = context:named "signal_fraction"
  local hidden = apply_linear(context, "input1", fold_voxels(x), layer.widths[1], 1)
  if position then
    position = fold_voxels(position)
    hidden = hidden + apply_linear(context, "position", position, layer.widths[1], SETTINGS.side_input_gain, 1)
  end
  for level, width in ipairs(layer.widths) do
    if level > 1 then
      pooled = halve_image(pooled)
      local normalized = fold_voxels(pooled) / ops.sqrt(signal_fraction + (1 - signal_fraction) / 8 ^ (level - 1))
      hidden = apply_linear(context, "widen" .. level, halve_image(hidden), width, 1, 1)
        + apply_linear(context, "input" .. level, normalized, width, SETTINGS.side_input_gain)
    end
    hidden = apply_block(context, "down" .. level, hidden, embedding, DOWN_KERNELS)
    skips[level] = hidden
  end
  for level = #layer.widths - 1, 1, -1 do
    local narrowed = apply_linear(context, "narrow" .. level, hidden, layer.widths[level], SETTINGS.side_input_gain, 1)
    hidden = crop_volume(ops.upsample(narrowed), skips[level]:shape()) + skips[level]
    hidden = apply_block(context, "up" .. level, hidden, embedding, UP_KERNELS)
  end
  local scale = 1 + apply_linear(context, "output_scale", embedding, layer.widths[1], 0)
  local output = { type = "conv_transposed", filters = 8 * x:shape()[4], gain = 0, bias = true, kernel = 3, stride = 1 }
  return crop_volume(unfold_voxels(context:apply("output", output, hidden * scale)), x:shape())
end

---A residual network on vectors, with one block for each width.
---@package
---@param x bgi.Tensor
---@param layer { widths: integer[] }
---@param context bgi.LayerContext
---@return bgi.Tensor
function denoising_networks.apply_mlp(x, layer, context)
  local embedding, hidden = embed_sigma(context), x
  for index, width in ipairs(layer.widths) do
    if index == 1 or width ~= #hidden then
      hidden = apply_linear(context, "input" .. index, hidden, width, 1)
    end
    hidden = apply_block(context, "block" .. index, hidden, embedding)
  end
  return apply_output(context, hidden, embedding, #x)
end

return denoising_networks
