// What the CPU's cost models count. prices.cc has the nanoseconds that one of each takes.
#pragma once

#include <cstdint>

namespace tilefold::cpu {

enum class CostTerm : std::uint8_t {
  // Memory.
  memory_byte,  // Of tensors that are larger than a core's own caches.
  memory_run,   // A new stretch of such a tensor, which the hardware prefetcher has to find.
  waited_byte,  // What it adds if that comes from beyond the last cache, and is not prefetched.
  waited_run,   // What it adds if a stretch begins beyond the last cache.

  // Scratch and tables that outgrow a cache.
  vector_beyond_l1,
  vector_beyond_l2,
  listed_tap,    // Of a table that is too large to keep, and is built in every call.
  compiled_tap,  // The same, for a permute program,
  gathered_tap,  // and for a gather list.

  // Setting up.
  tile,
  pass,

  // A combine pass: for each call, block of vectors and vector; and the same for each tap.
  combine_call,
  combine_block,
  combine_vector,
  combine_outer_tap,
  combine_tap,
  combine_tap_vector,
  unaligned_tap_vector,
  partial_vector,  // Goes through the stack, where there are no masked stores.
  // A combine pass that copies.
  copy_run,
  copy_vector,
  // What a maximum, and one with indices, adds to a vector's tap.
  maximum_tap_vector,
  indexed_tap_vector,

  // A permute pass: for each block of rows and each vector; and for their terms and loads.
  permute_block,
  permute_vector,
  permute_partial_vector,  // A row's last, where stores have no masks.
  permute_term,
  permute_term_vector,
  permute_load,
  diagonal_vector,         // In place of the last two, at a stride of 1.
  paired_diagonal_vector,  // At a stride of 2.

  // A dot pass: for each window, and each vector of it.
  dot_window,
  dot_only_window,  // One that is the whole row.
  dot_indexed_window,
  dot_vector,

  // A fill pass.
  fill_run,
  fill_vector,

  // A slide pass: for each vector that it takes in, and each of results.
  slide_tap_vector,
  slide_vector,

  // A ladder pass.
  ladder_row,
  ladder_vector,         // Laid into the line, or taken out.
  ladder_piece_vector,   // Joined by a rung.
  ladder_moved_element,  // For a stride.

  // A gather pass.
  gather_vector,
  gather_tap_vector,
  gather_fetched_element,  // Too far from its neighbours for a permute.

  // A stencil pass: for each strip of a band, each vector of results, and each tap of a source row.
  stencil_strip,
  stencil_vector,
  stencil_tap_vector,

  // The vectors of the two transpositions around other passes.
  transpose_in_vector,
  transpose_out_vector,

  // Max pooling's backward pass, by `match`.
  match_tile,
  match_narrowed_vector,  // Of saved indices.
  match_row,
  match_vector,
  match_tap_vector,  // Along the channels.
  match_term_vector,

  // The same, by `scatter`.
  scatter_tile,
  scatter_cleared_vector,
  scatter_window,
  scatter_shared_window,  // A visit by a further tile, whose outcome is hard to predict.
  scatter_staged_element,
  scatter_staged_run,

  // Convolution's matrix product.
  product_call,
  product_block,            // Starting a block of registers.
  product_multiply_add,     // Of a vector.
  product_elementwise_add,  // One that loads both of its factors.
  product_load,             // A scalar or a vector that several of those share.
  product_result_vector,    // Added to the results as a block of the sum ends.
  product_partial_vector,   // What a mask adds to a load or a store.
  product_spilled_vector,  // From beyond the second-level cache; arithmetic hides most of the wait.

  // Convolution's copies, which stage inputs, write outputs and pack weights.
  stage_element,  // Where too few lie together for vectors.
  stage_permute,  // Interleaves a few rows.
  stage_transposed_vector,
  stage_partial_vector,  // What it adds if a side is shorter than a vector.
  packed_weight,

  // Convolution's tiles.
  convolution_tile,
  positions_row,
  few_inputs_run,  // The channels of one tap, added to their output.

  // Argmax, labels and the loss: their strips, and their simt bodies.
  strip_tile,
  strip_source_row,  // Of one class, copied to scratch.
  strip_source_vector,
  strip_pair,           // Two taps along the width.
  strip_gathered_pair,  // The same, too far apart for a permute.
  strip_tap,            // Along the height or depth.
  strip_vote_tap,
  strip_exponential,
  strip_spilled_vector,  // Of a tile that is more than half of the second-level cache.
  simt_decision_place,   // Finds its taps by their formulas.
  simt_decision_tap,

  // The simt template.
  simt_result,
  simt_convolution_result,  // Finds its taps by division, where the others read tables.
  simt_tap,

  count,  // Not a term: how many there are.
};

}  // namespace tilefold::cpu
