// Zero-copy access to Meteor's English tables in the file that build_index writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "base/ragged.hpp"
#include "meteor/index_format.hpp"
#include "ngrams/interner.hpp"

namespace cc12m::meteor {

struct InvalidIndexError : std::runtime_error {
  InvalidIndexError() : std::runtime_error("the METEOR index is corrupt or out of date") {}
};

inline constexpr Id kEmptyPhrase = 0;

// Every read is bounds-checked, so memory safety does not depend on the checksum. Lookups return
// kNoId for a word or phrase that is not in the tables, and every method accepts kNoId.
class MeteorIndex {
 public:
  // `file` must outlive the index. Throws InvalidIndexError if `file` is corrupt, or was not built
  // from the data files that `source_hash` identifies.
  MeteorIndex(Span<Cell> file, std::uint64_t source_hash, std::size_t thread_count);

  Id find(std::string_view word) const;
  bool has_flag(Id word, WordFlag flag) const;
  Span<Cell> synsets(Id word) const { return get_row(kSynsets, word); }
  Span<Id> base_forms(Id word) const { return get_row(kBaseForms, word); }

  // Returns the trie node for `phrase` followed by `word`, or kNoId if no phrase starts that way.
  Id extend_phrase(Id phrase, Id word) const;
  Span<Id> paraphrases(Id phrase) const;

 private:
  Span<Cell> get_row(Section table, std::size_t index) const;

  std::vector<Span<Cell>> sections_;
};

}  // namespace cc12m::meteor
