// Compiles the data files of Meteor 1.5 into the file that MeteorIndex reads.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "meteor/index_format.hpp"

namespace cc12m::meteor {

// The contents of Meteor's data files.
struct DataFiles {
  std::string_view function_words, prefixes, synsets, exceptions;
  // Returns the next chunk of the paraphrase table, or an empty view at the end. Chunks may be
  // split at any byte, and must stay valid only until the next call. The table is streamed because
  // it is 272 MB.
  std::function<std::string_view()> read_paraphrases;
};

// Throws std::invalid_argument if a file is malformed.
std::vector<Cell> build_index(const DataFiles& files, std::uint64_t source_hash);

}  // namespace cc12m::meteor
