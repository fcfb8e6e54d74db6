#include "ngrams/table.hpp"

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <utility>

namespace cc12m {
namespace {

bool is_well_formed(const NgramTable::Level& level, std::size_t word_count, Id suffix_count) {
  const auto& [offsets, suffix_ids] = level;
  if (offsets.size() != word_count + 1 || offsets.front() != 0 ||
      offsets.back() != suffix_ids.size() || suffix_ids.size() > kMaxIds ||
      !std::is_sorted(offsets.begin(), offsets.end())) {
    return false;
  }
  for (std::size_t word = 0; word < word_count; ++word) {
    const auto first = suffix_ids.begin() + offsets[word],
               last = suffix_ids.begin() + offsets[word + 1];
    if (std::adjacent_find(first, last, std::greater_equal<>()) != last) return false;
    if (first != last && last[-1] >= suffix_count) return false;
  }
  return true;
}

}  // namespace

NgramTable::NgramTable(StringArray words, Levels levels)
    : words_(std::move(words)), levels_(std::move(levels)) {
  for (std::size_t word = 0; word < words_.size(); ++word) {
    if (vocabulary_.intern(words_[word]) != word) {
      throw std::invalid_argument("words contains a duplicate");
    }
  }
  for (std::size_t order = 2; order <= kMaxOrder; ++order) {
    if (!is_well_formed(levels_[order - 2], words_.size(), size(order - 1))) {
      throw std::invalid_argument("an n-gram level is unsorted or has an index out of range");
    }
  }
}

Id NgramTable::Level::find(Id word, Id suffix_id) const {
  if (word + 1 >= word_offsets.size()) return kNoId;
  Id index = word_offsets[word];
  Id size = word_offsets[word + 1] - index;
  // A binary search that compiles without branches, unlike std::lower_bound.
  for (; size > 1; size -= size / 2) {
    index += suffix_ids[index + size / 2] <= suffix_id ? size / 2 : 0;
  }
  return size == 1 && suffix_ids[index] == suffix_id ? index : kNoId;
}

Sentence NgramEncoder::encode(std::string_view caption) {
  for (std::vector<Id>& ids : ids_) ids.clear();
  std::vector<Id>& words = ids_[0];
  for_each_word(caption, [&](std::string_view word) {
    const Id known_id = table_.find(word);
    words.push_back(known_id != kNoId ? known_id : table_.size(1) + new_words_.intern(word));
  });

  for (std::size_t order = 2; order <= kMaxOrder; ++order) {
    for (std::size_t start = 0; start + order <= words.size(); ++start) {
      const Id word = words[start], suffix_id = ids_[order - 2][start + 1];
      Id id = suffix_id < table_.size(order - 1) ? table_.levels()[order - 2].find(word, suffix_id)
                                                 : kNoId;
      if (id == kNoId) {
        id = table_.size(order) + new_ngrams_[order - 2].intern(make_ngram_key(word, suffix_id));
      }
      ids_[order - 1].push_back(id);
    }
  }
  return {ids_, 0, words.size()};
}

}  // namespace cc12m
