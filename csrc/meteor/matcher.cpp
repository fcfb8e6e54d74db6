#include "meteor/matcher.hpp"

#include <algorithm>
#include <utility>

namespace cc12m::meteor {

void Matcher::index_references(std::size_t begin_row, std::size_t end_row) {
  std::size_t occurrence_count = 0, slot_count = 1;
  for (std::size_t row = begin_row; row < end_row; ++row) {
    occurrence_count += references_.occurrences(row).size();
  }
  // The load factor is low because most links refer to terms of other images, and an empty slot
  // rejects those without following a chain.
  while (slot_count < 8 * occurrence_count) slot_count *= 2;
  slots_.assign(slot_count, kNoId);
  entries_.resize(occurrence_count);
  Id entry_index = 0;
  for (Id offset = 0; offset < end_row - begin_row; ++offset) {
    for (const Occurrence& occurrence : references_.occurrences(begin_row + offset)) {
      entries_[entry_index] = {occurrence, offset,
                               std::exchange(get_slot(occurrence.term), entry_index)};
      ++entry_index;
    }
  }
}

bool Matcher::have_equal_words(std::size_t prediction, std::size_t reference) const {
  const Span<Id> prediction_words = predictions_.words(prediction),
                 reference_words = references_.words(reference);
  return std::equal(prediction_words.begin(), prediction_words.end(), reference_words.begin(),
                    reference_words.end(), [&](Id a, Id b) {
                      return predictions_.vocabulary()[a].hash == references_.vocabulary()[b].hash;
                    });
}

bool Matcher::match(std::size_t prediction, std::size_t begin_row, std::size_t end_row) {
  index_references(begin_row, end_row);
  if (matches_.size() < end_row - begin_row) matches_.resize(end_row - begin_row);
  for (std::size_t row = begin_row; row < end_row; ++row) matches_[row - begin_row].clear();

  std::size_t match_count = 0;
  for (const auto& [term, range] : predictions_.occurrences(prediction)) {
    for (const Link& link : links_[term]) {
      for (Id index = get_slot(link.reference_term); index != kNoId; index = entries_[index].next) {
        const Entry& entry = entries_[index];
        if (entry.occurrence.term != link.reference_term) continue;
        if (++match_count > kMaxMatches) return false;
        matches_[entry.offset].push_back({range, entry.occurrence.range, link.rank, link.kind});
      }
    }
  }

  // Meteor aligns identical captions word for word, because beam search might prune that alignment.
  for (std::size_t row = begin_row; row < end_row; ++row) {
    if (!have_equal_words(prediction, row)) continue;
    std::vector<Match>& matches = matches_[row - begin_row];
    matches.clear();
    for (Position position = 0; position < references_.words(row).size(); ++position) {
      matches.push_back({{position, 1}, {position, 1}, 0, MatchKind::kExact});
    }
  }
  return true;
}

}  // namespace cc12m::meteor
