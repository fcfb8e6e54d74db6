// Finds all candidate matches between an image's prediction and each of its references.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/ragged.hpp"
#include "meteor/corpus.hpp"
#include "meteor/links.hpp"

namespace cc12m::meteor {

// The limit on one image's candidate matches. It allows tens of megabytes and about one second.
inline constexpr std::size_t kMaxMatches = 3'000'000;

struct Match {
  WordRange prediction, reference;
  std::uint16_t rank;
  MatchKind kind;
};

// A matcher reuses its buffers across images.
class Matcher {
 public:
  // The arguments must outlive the matcher.
  Matcher(const Corpus& predictions, const Corpus& references, const Links& links)
      : predictions_(predictions), references_(references), links_(links) {}

  // Matches row `prediction` against the reference rows [begin_row, end_row). Returns false,
  // leaving the matches incomplete, if there are more than kMaxMatches.
  bool match(std::size_t prediction, std::size_t begin_row, std::size_t end_row);

  // Returns the matches with reference row `begin_row + offset`, in unspecified order.
  std::vector<Match>& matches(std::size_t offset) { return matches_[offset]; }

 private:
  // A hash table entry for a term occurrence in a reference. `next` chains the entries of one slot.
  struct Entry {
    Occurrence occurrence;
    Id offset, next;
  };

  void index_references(std::size_t begin_row, std::size_t end_row);
  bool have_equal_words(std::size_t prediction, std::size_t reference) const;
  Id& get_slot(Id term) { return slots_[term & (slots_.size() - 1)]; }

  const Corpus& predictions_;
  const Corpus& references_;
  const Links& links_;
  std::vector<Id> slots_;
  std::vector<Entry> entries_;
  std::vector<std::vector<Match>> matches_;
};

}  // namespace cc12m::meteor
