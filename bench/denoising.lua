-- The PSNR of a trained diffusion prior and of the generic one as denoisers of test images.
--
-- --data names an .npz file with the 8-bit batches `train` and `test`.

local bgi = require "bgi"

local opt = bgi.options {
  rounds = { nil, "of training (the default of bgi.train_diffusion)", kind = "count" },
}

local NOISE_SDS = { 0.05, 0.1, 0.2 }

local arrays = bgi.load(opt.data or error("--data is required", 0))
local test_images = arrays.test / 255

---@param name string
---@param prior bgi.DiffusionPrior
local function print_psnrs(name, prior)
  local compute_error = bgi.compile(function(image, sd, rng)
    local noisy = prior:encode(image + sd * rng:normal(prior.shape))
    return ((prior:decode(prior:denoise(noisy, sd / prior.scaling.half_range)) - image) ^ 2):mean()
  end)
  for _, sd in ipairs(NOISE_SDS) do
    local squared_error = compute_error(bgi.each(test_images), sd, bgi.rng(1)):mean():item()
    print(("%s, noise SD %g: %.2f dB"):format(name, sd, -10 * math.log(squared_error, 10)))
  end
end

print_psnrs("trained", bgi.train_diffusion { data = arrays.train / 255, rounds = opt.rounds })
print_psnrs("generic", bgi.priors.generic { size = test_images[1]:shape() })
