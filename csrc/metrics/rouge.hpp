// ROUGE-L (Lin, 2004), as pycocoevalcap 1.2 computes it.
#pragma once

#include <cstddef>
#include <vector>

#include "base/ragged.hpp"
#include "ngrams/references.hpp"

namespace cc12m {

// Returns the score of each image's tokenised prediction, in [0, 1].
std::vector<double> compute_rouge_l(const References& references, const StringArray& predictions,
                                    std::size_t thread_count);

}  // namespace cc12m
