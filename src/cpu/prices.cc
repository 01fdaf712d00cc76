// The nanoseconds that each term of the cost models takes, on NEON, AVX2 and AVX-512.
//
// benchmarks/fit_prices.py rewrites the numbers. Give a new term a guess, and then run that.
#include "cpu/cost.h"

namespace tilefold::cpu {

using enum CostPart;

// clang-format off
constexpr std::array<Price, kCostTerms> kPrices{{
    {CostTerm::memory_byte, "memory_byte", memory, {0.00464, 0.00464, 0.00557}},
    {CostTerm::memory_run, "memory_run", memory, {1.17, 1.17, 1.13}},
    {CostTerm::waited_byte, "waited_byte", memory, {0.0333, 0.0333, 0.0446}},
    {CostTerm::waited_run, "waited_run", memory, {2.94, 2.94, 0.842}},
    {CostTerm::vector_beyond_l1, "vector_beyond_l1", cache, {0.188, 0.188, 0.357}},
    {CostTerm::vector_beyond_l2, "vector_beyond_l2", cache, {0.272, 0.272, 0.475}},
    {CostTerm::listed_tap, "listed_tap", cache, {9.7, 9.7, 9.7}},
    {CostTerm::compiled_tap, "compiled_tap", cache, {25, 25, 25}},
    {CostTerm::gathered_tap, "gathered_tap", cache, {0.8, 0.8, 0.8}},
    {CostTerm::tile, "tile", overhead, {359, 359, 534}},
    {CostTerm::pass, "pass", overhead, {59.9, 59.9, 72.4}},
    {CostTerm::combine_call, "combine_call", compute, {19.5, 19.5, 26.5}},
    {CostTerm::combine_block, "combine_block", compute, {1.16, 1.16, 0.884}},
    {CostTerm::combine_vector, "combine_vector", compute, {0.2, 0.2, 0.81}},
    {CostTerm::combine_outer_tap, "combine_outer_tap", compute, {0.81, 0.81, 1.19}},
    {CostTerm::combine_tap, "combine_tap", compute, {0.141, 0.141, 0.12}},
    {CostTerm::combine_tap_vector, "combine_tap_vector", compute, {0.197, 0.197, 0.418}},
    {CostTerm::unaligned_tap_vector, "unaligned_tap_vector", compute, {0.089, 0.089, 0.156}},
    {CostTerm::partial_vector, "partial_vector", compute, {0.7, 0.7, 5}},
    {CostTerm::copy_run, "copy_run", compute, {1.19, 1.19, 1.11}},
    {CostTerm::copy_vector, "copy_vector", compute, {0.546, 0.546, 1.47}},
    {CostTerm::maximum_tap_vector, "maximum_tap_vector", compute, {0.074, 0.074, 0.105}},
    {CostTerm::indexed_tap_vector, "indexed_tap_vector", compute, {0.627, 0.627, 1.51}},
    {CostTerm::permute_block, "permute_block", compute, {0.713, 0.713, 0.962}},
    {CostTerm::permute_vector, "permute_vector", compute, {0.464, 0.464, 0.858}},
    {CostTerm::permute_term, "permute_term", compute, {0.38, 0.38, 0.622}},
    {CostTerm::permute_term_vector, "permute_term_vector", compute, {0.161, 0.161, 0.511}},
    {CostTerm::permute_load, "permute_load", compute, {0.225, 0.225, 0.00328}},
    {CostTerm::dot_window, "dot_window", compute, {2.53, 2.53, 4.17}},
    {CostTerm::dot_only_window, "dot_only_window", compute, {1.14, 1.14, 1.76}},
    {CostTerm::dot_indexed_window, "dot_indexed_window", compute, {6.19, 6.19, 7.6}},
    {CostTerm::dot_vector, "dot_vector", compute, {0.32, 0.32, 0.616}},
    {CostTerm::fill_run, "fill_run", compute, {1.49, 1.49, 2.26}},
    {CostTerm::fill_tap, "fill_tap", compute, {0.444, 0.444, 0.433}},
    {CostTerm::fill_vector, "fill_vector", compute, {0.413, 0.413, 0.889}},
    {CostTerm::slide_tap_vector, "slide_tap_vector", compute, {0.345, 0.345, 0.552}},
    {CostTerm::slide_vector, "slide_vector", compute, {1.52, 1.52, 3.34}},
    {CostTerm::ladder_row, "ladder_row", compute, {2.98, 2.98, 5}},
    {CostTerm::ladder_vector, "ladder_vector", compute, {0.669, 0.669, 1.13}},
    {CostTerm::ladder_piece_vector, "ladder_piece_vector", compute, {0.131, 0.131, 0.405}},
    {CostTerm::ladder_moved_element, "ladder_moved_element", compute, {0.661, 0.661, 0.636}},
    {CostTerm::gather_vector, "gather_vector", compute, {2.37, 2.37, 2.76}},
    {CostTerm::gather_tap_vector, "gather_tap_vector", compute, {0.828, 0.828, 1.59}},
    {CostTerm::gather_fetched_element, "gather_fetched_element", compute, {0.202, 0.202, 0.271}},
    {CostTerm::transpose_in_vector, "transpose_in_vector", compute, {0.832, 0.832, 1.96}},
    {CostTerm::transpose_out_vector, "transpose_out_vector", compute, {0.745, 0.745, 1.63}},
    {CostTerm::match_tile, "match_tile", overhead, {308, 308, 396}},
    {CostTerm::match_narrowed_vector, "match_narrowed_vector", compute, {1.58, 1.58, 4.27}},
    {CostTerm::match_row, "match_row", compute, {14.4, 14.4, 15.5}},
    {CostTerm::match_block, "match_block", compute, {0.877, 0.877, 1.26}},
    {CostTerm::match_vector, "match_vector", compute, {0.707, 0.707, 1.39}},
    {CostTerm::match_tap_vector, "match_tap_vector", compute, {0.342, 0.342, 0.58}},
    {CostTerm::match_term, "match_term", compute, {0, 0, 0.294}},
    {CostTerm::match_term_vector, "match_term_vector", compute, {0.518, 0.518, 0.999}},
    {CostTerm::match_load, "match_load", compute, {0.279, 0.279, 0.258}},
    {CostTerm::scatter_tile, "scatter_tile", overhead, {325, 325, 430}},
    {CostTerm::scatter_cleared_vector, "scatter_cleared_vector", compute, {0.412, 0.412, 0.981}},
    {CostTerm::scatter_window, "scatter_window", compute, {1.14, 1.14, 1.32}},
    {CostTerm::scatter_shared_window, "scatter_shared_window", compute, {1.66, 1.66, 2.15}},
    {CostTerm::scatter_staged_element, "scatter_staged_element", compute, {0.169, 0.169, 0.172}},
    {CostTerm::scatter_staged_run, "scatter_staged_run", compute, {2.29, 2.29, 3.29}},
    {CostTerm::product_call, "product_call", overhead, {15.6, 15.6, 19.5}},
    {CostTerm::product_listed_segment, "product_listed_segment", overhead, {0.805, 0.805, 1.47}},
    {CostTerm::product_block, "product_block", compute, {11.4, 11.4, 11.4}},
    {CostTerm::product_multiply_add, "product_multiply_add", compute, {0.108, 0.108, 0.326}},
    {CostTerm::product_elementwise_add, "product_elementwise_add", compute, {0.0647, 0.0647, 0.49}},
    {CostTerm::product_load, "product_load", compute, {0.0814, 0.0814, 0.0113}},
    {CostTerm::product_result_vector, "product_result_vector", compute, {0.545, 0.545, 1.62}},
    {CostTerm::product_partial_vector, "product_partial_vector", compute, {0.424, 0.424, 0.169}},
    {CostTerm::product_spilled_vector, "product_spilled_vector", cache, {0.0991, 0.0991, 0.244}},
    {CostTerm::stage_row, "stage_row", compute, {0.733, 0.733, 0.176}},
    {CostTerm::stage_element, "stage_element", compute, {0.366, 0.366, 0.5}},
    {CostTerm::stage_permute, "stage_permute", compute, {0.31, 0.31, 0.419}},
    {CostTerm::stage_transposed_vector, "stage_transposed_vector", compute, {1.06, 1.06, 1.89}},
    {CostTerm::stage_partial_vector, "stage_partial_vector", compute, {0.665, 0.665, 0.0541}},
    {CostTerm::packed_weight, "packed_weight", overhead, {0.248, 0.248, 0.198}},
    {CostTerm::convolution_tile, "convolution_tile", overhead, {278, 278, 348}},
    {CostTerm::positions_row, "positions_row", overhead, {2.56, 2.56, 6.74}},
    {CostTerm::few_inputs_run, "few_inputs_run", compute, {3.51, 3.51, 4.93}},
    {CostTerm::few_inputs_element, "few_inputs_element", compute, {0.0587, 0.0587, 0.102}},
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
    {CostTerm::simt_result, "simt_result", compute, {6.96, 6.96, 11.2}},
    {CostTerm::simt_convolution_result, "simt_convolution_result", compute, {30, 30, 30}},
    {CostTerm::simt_tap, "simt_tap", compute, {1.14, 1.14, 1.16}},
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
