// The nanoseconds that each term of the cost models takes, on NEON, AVX2 and AVX-512.
//
// benchmarks/fit_prices.py rewrites the numbers. Give a new term a guess, and then run that.
#include "cpu/engine/cost.h"

namespace tilefold::cpu {

using enum CostPart;

// clang-format off
constexpr std::array<Price, kCostTerms> kPrices{{
    {CostTerm::memory_byte, "memory_byte", memory, {0.00424, 0.00424, 0.00557}},
    {CostTerm::memory_run, "memory_run", memory, {0.964, 0.964, 1.13}},
    {CostTerm::waited_byte, "waited_byte", memory, {0.0105, 0.0105, 0.0446}},
    {CostTerm::waited_run, "waited_run", memory, {0.828, 0.828, 0.842}},
    {CostTerm::vector_beyond_l1, "vector_beyond_l1", cache, {0.0755, 0.0755, 0.357}},
    {CostTerm::vector_beyond_l2, "vector_beyond_l2", cache, {0.217, 0.217, 0.475}},
    {CostTerm::listed_tap, "listed_tap", cache, {9.7, 9.7, 9.7}},
    {CostTerm::compiled_tap, "compiled_tap", cache, {25, 25, 25}},
    {CostTerm::gathered_tap, "gathered_tap", cache, {0.8, 0.8, 0.8}},
    {CostTerm::tile, "tile", overhead, {354, 354, 534}},
    {CostTerm::pass, "pass", overhead, {63.4, 63.4, 72.4}},
    {CostTerm::combine_call, "combine_call", compute, {26.2, 26.2, 26.5}},
    {CostTerm::combine_block, "combine_block", compute, {1.4, 1.4, 0.884}},
    {CostTerm::combine_vector, "combine_vector", compute, {0.319, 0.319, 0.81}},
    {CostTerm::combine_outer_tap, "combine_outer_tap", compute, {0.684, 0.684, 1.19}},
    {CostTerm::combine_tap, "combine_tap", compute, {0.169, 0.169, 0.12}},
    {CostTerm::combine_tap_vector, "combine_tap_vector", compute, {0.255, 0.255, 0.418}},
    {CostTerm::unaligned_tap_vector, "unaligned_tap_vector", compute, {0.083, 0.083, 0.156}},
    {CostTerm::partial_vector, "partial_vector", compute, {0.65, 0.65, 5}},
    {CostTerm::copy_run, "copy_run", compute, {1.28, 1.28, 1.11}},
    {CostTerm::copy_vector, "copy_vector", compute, {0.732, 0.732, 1.47}},
    {CostTerm::maximum_tap_vector, "maximum_tap_vector", compute, {0.0927, 0.0927, 0.105}},
    {CostTerm::indexed_tap_vector, "indexed_tap_vector", compute, {0.667, 0.667, 1.51}},
    {CostTerm::permute_block, "permute_block", compute, {0.733, 0.733, 0.962}},
    {CostTerm::permute_vector, "permute_vector", compute, {0.648, 0.648, 0.858}},
    {CostTerm::permute_partial_vector, "permute_partial_vector", compute, {1.75, 1.75, 1.75}},
    {CostTerm::permute_term, "permute_term", compute, {0.404, 0.404, 0.622}},
    {CostTerm::permute_term_vector, "permute_term_vector", compute, {0.256, 0.256, 0.511}},
    {CostTerm::permute_load, "permute_load", compute, {0.113, 0.113, 0.00328}},
    {CostTerm::diagonal_vector, "diagonal_vector", compute, {0.357, 0.357, 0.357}},
    {CostTerm::paired_diagonal_vector, "paired_diagonal_vector", compute, {0.474, 0.474, 0.474}},
    {CostTerm::dot_window, "dot_window", compute, {3.48, 3.48, 4.17}},
    {CostTerm::dot_only_window, "dot_only_window", compute, {1.74, 1.74, 1.76}},
    {CostTerm::dot_indexed_window, "dot_indexed_window", compute, {8.95, 8.95, 7.6}},
    {CostTerm::dot_vector, "dot_vector", compute, {0.409, 0.409, 0.616}},
    {CostTerm::fill_run, "fill_run", compute, {2.31, 2.31, 2.76}},
    {CostTerm::fill_vector, "fill_vector", compute, {0.544, 0.544, 0.889}},
    {CostTerm::slide_tap_vector, "slide_tap_vector", compute, {0.393, 0.393, 0.552}},
    {CostTerm::slide_vector, "slide_vector", compute, {2, 2, 3.34}},
    {CostTerm::ladder_row, "ladder_row", compute, {5.94, 5.94, 5}},
    {CostTerm::ladder_vector, "ladder_vector", compute, {0.323, 0.323, 1.13}},
    {CostTerm::ladder_piece_vector, "ladder_piece_vector", compute, {0.25, 0.25, 0.405}},
    {CostTerm::ladder_moved_element, "ladder_moved_element", compute, {0.457, 0.457, 0.636}},
    {CostTerm::gather_vector, "gather_vector", compute, {2.48, 2.48, 2.76}},
    {CostTerm::gather_tap_vector, "gather_tap_vector", compute, {1.66, 1.66, 1.59}},
    {CostTerm::gather_fetched_element, "gather_fetched_element", compute, {0.135, 0.135, 0.271}},
    {CostTerm::stencil_strip, "stencil_strip", compute, {10, 10, 13}},
    {CostTerm::stencil_vector, "stencil_vector", compute, {0.72, 0.72, 0.9}},
    {CostTerm::stencil_tap_vector, "stencil_tap_vector", compute, {0.4, 0.4, 0.66}},
    {CostTerm::transpose_in_vector, "transpose_in_vector", compute, {1.47, 1.47, 1.96}},
    {CostTerm::transpose_out_vector, "transpose_out_vector", compute, {1.39, 1.39, 1.63}},
    {CostTerm::match_tile, "match_tile", overhead, {352, 352, 396}},
    {CostTerm::match_narrowed_vector, "match_narrowed_vector", compute, {2.12, 2.12, 4.27}},
    {CostTerm::match_row, "match_row", compute, {16.5, 16.5, 15.9}},
    {CostTerm::match_vector, "match_vector", compute, {1.37, 1.37, 1.99}},
    {CostTerm::match_tap_vector, "match_tap_vector", compute, {0.359, 0.359, 0.648}},
    {CostTerm::match_term_vector, "match_term_vector", compute, {1.17, 1.17, 1.75}},
    {CostTerm::scatter_tile, "scatter_tile", overhead, {373, 373, 430}},
    {CostTerm::scatter_cleared_vector, "scatter_cleared_vector", compute, {0.607, 0.607, 0.981}},
    {CostTerm::scatter_window, "scatter_window", compute, {1.36, 1.36, 1.32}},
    {CostTerm::scatter_shared_window, "scatter_shared_window", compute, {2.49, 2.49, 2.15}},
    {CostTerm::scatter_staged_element, "scatter_staged_element", compute, {0.14, 0.14, 0.172}},
    {CostTerm::scatter_staged_run, "scatter_staged_run", compute, {1.98, 1.98, 3.29}},
    {CostTerm::product_call, "product_call", overhead, {19.2, 19.2, 21.5}},
    {CostTerm::product_block, "product_block", compute, {11.1, 11.1, 11.4}},
    {CostTerm::product_multiply_add, "product_multiply_add", compute, {0.127, 0.127, 0.326}},
    {CostTerm::product_elementwise_add, "product_elementwise_add", compute, {0.0817, 0.0817, 0.49}},
    {CostTerm::product_load, "product_load", compute, {0.0825, 0.0825, 0.0159}},
    {CostTerm::product_result_vector, "product_result_vector", compute, {0.903, 0.903, 1.62}},
    {CostTerm::product_partial_vector, "product_partial_vector", compute, {0.722, 0.722, 0.169}},
    {CostTerm::product_spilled_vector, "product_spilled_vector", cache, {0.0191, 0.0191, 0.244}},
    {CostTerm::stage_element, "stage_element", compute, {0.451, 0.451, 0.5}},
    {CostTerm::stage_permute, "stage_permute", compute, {0.45, 0.45, 0.419}},
    {CostTerm::stage_transposed_vector, "stage_transposed_vector", compute, {1.71, 1.71, 1.89}},
    {CostTerm::stage_partial_vector, "stage_partial_vector", compute, {0.748, 0.748, 0.0541}},
    {CostTerm::packed_weight, "packed_weight", overhead, {0.332, 0.332, 0.198}},
    {CostTerm::convolution_tile, "convolution_tile", overhead, {356, 356, 348}},
    {CostTerm::positions_row, "positions_row", overhead, {3.51, 3.51, 6.74}},
    {CostTerm::few_inputs_run, "few_inputs_run", compute, {5.01, 5.01, 6.14}},
    {CostTerm::strip_tile, "strip_tile", overhead, {600, 600, 600}},
    {CostTerm::strip_source_row, "strip_source_row", memory, {3, 3, 3}},
    {CostTerm::strip_source_vector, "strip_source_vector", memory, {2, 2, 2}},
    {CostTerm::strip_pair, "strip_pair", compute, {1.1, 1.1, 1.1}},
    {CostTerm::strip_gathered_pair, "strip_gathered_pair", compute, {30, 30, 30}},
    {CostTerm::strip_tap, "strip_tap", compute, {0.45, 0.45, 0.45}},
    {CostTerm::strip_vote_tap, "strip_vote_tap", compute, {0.8, 0.8, 0.8}},
    {CostTerm::strip_exponential, "strip_exponential", compute, {2.2, 2.2, 2.2}},
    {CostTerm::strip_spilled_vector, "strip_spilled_vector", cache, {1.5, 1.5, 1.5}},
    {CostTerm::simt_decision_place, "simt_decision_place", compute, {60, 60, 60}},
    {CostTerm::simt_decision_tap, "simt_decision_tap", compute, {3, 3, 3}},
    {CostTerm::simt_result, "simt_result", compute, {10, 10, 11.2}},
    {CostTerm::simt_convolution_result, "simt_convolution_result", compute, {30, 30, 30}},
    {CostTerm::simt_tap, "simt_tap", compute, {1.17, 1.17, 1.16}},
}};
// clang-format on

static_assert(
    [] {
      for (std::size_t index = 0; index < kCostTerms; ++index) {
        if (kPrices[index].term != static_cast<CostTerm>(index)) return false;
      }
      return true;
    }(),
    "every term needs a row, in the order of CostTerm");

}  // namespace tilefold::cpu
