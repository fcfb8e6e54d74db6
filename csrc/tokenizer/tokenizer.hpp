// The Penn Treebank tokenizer, matching the output of pycocoevalcap 1.2.
#pragma once

#include <cstddef>

#include "base/ragged.hpp"

namespace cc12m {

// Returns each caption's lower-case tokens joined by spaces, without sentence punctuation or
// quotes.
StringArray tokenize(const StringArray& captions, std::size_t thread_count);

}  // namespace cc12m
