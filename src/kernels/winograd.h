/* Winograd's minimal filtering F(4x4, 3x3), for 3x3 convolutions of stride 1 (Lavin and Gray, 2016). A tile of 4x4
 * outputs y is computed from its 6x6 inputs x and the 3x3 weights w as
 *
 *     y = A' ( (G w G') .* (B' x B) ) A
 *
 * The sum over channels moves inside the parentheses, where it is 36 matrix products: 36 multiplications per tile in
 * place of 144. The weight gradient is the adjoint in w, G' ( sum over tiles of (A y A') .* (B' x B) ) G. The
 * transposed product is a forward one with the weights reversed and transposed.
 *
 * The functions are those of conv_kernels.h for the shapes that winograd_is_faster accepts, always in float32. */
#pragma once

#include "kernels/conv_kernels.h"

/* Depends only on the shape and the instruction set, so an example's result does not depend on its batch. */
typedef bool WinogradIsFaster(const Conv *conv, bool bfloat16);

ISA_DECLARE(WinogradIsFaster, winograd_is_faster);
ISA_DECLARE(ConvPackedBytes, winograd_packed_bytes);
ISA_DECLARE(ConvPack, winograd_pack);
ISA_DECLARE(ConvApply, winograd_apply);
ISA_DECLARE(ConvWeights, winograd_weights);
