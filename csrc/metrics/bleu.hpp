// The sufficient statistics of BLEU (Papineni et al., 2002), as pycocoevalcap 1.2 computes them.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "base/ragged.hpp"
#include "ngrams/references.hpp"

namespace cc12m {

// The prediction's length, the closest reference length, and then for each order the number of
// matched n-grams and the number of predicted n-grams. All are additive over images.
using BleuStatistics = std::array<double, 2 + 2 * kMaxOrder>;

std::vector<BleuStatistics> compute_bleu_statistics(const References& references,
                                                    const StringArray& predictions,
                                                    std::size_t thread_count);

}  // namespace cc12m
