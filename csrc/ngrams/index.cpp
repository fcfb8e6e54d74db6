// The index is built by an LSD radix sort that processes one word per pass, from the last word of
// an n-gram to the first. It has no data-dependent branches, which would dominate the cost of a
// hash table of n-grams.
#include "ngrams/index.hpp"

#include <numeric>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace cc12m {
namespace {

// The id of the empty word, which separates captions so that no n-gram spans two of them.
constexpr Id kBoundary = 0;

// One radix sort pass. Given the start positions of all n-grams in sorted order, fills `extended`
// with those of all (n + 1)-grams in sorted order.
void extend_left(const std::vector<Id>& starts, const std::vector<Id>& words,
                 std::size_t vocabulary_size, std::vector<Id>& extended) {
  std::vector<Id> bucket_offsets(vocabulary_size + 1);
  for (const Id start : starts) ++bucket_offsets[words[start - 1] + 1];
  std::partial_sum(bucket_offsets.begin(), bucket_offsets.end(), bucket_offsets.begin());

  extended.resize(starts.size());
  for (const Id start : starts) extended[bucket_offsets[words[start - 1]]++] = start - 1;
  extended.erase(extended.begin(), extended.begin() + bucket_offsets[kBoundary]);
}

}  // namespace

NgramIndex::NgramIndex(const StringArray& captions) {
  if (captions.value_count() + captions.size() >= kMaxIds) {
    throw std::length_error("the total size of the captions exceeds kMaxIds bytes");
  }
  StringArray words = read_words(captions);

  // Start from the 0-grams: one begins after each word.
  std::vector<Id> starts(ids_[0].size()), extended;
  std::iota(starts.begin(), starts.end(), 1);
  NgramTable::Levels levels;
  for (std::size_t order = 1; order <= kMaxOrder; ++order) {
    extend_left(starts, ids_[0], words.size(), extended);
    starts.swap(extended);
    if (order > 1) levels[order - 2] = assign_ngram_ids(order, starts, words.size());
  }
  table_ = std::make_shared<const NgramTable>(std::move(words), std::move(levels));
}

StringArray NgramIndex::read_words(const StringArray& captions) {
  StringArray words;
  Interner<std::string_view> vocabulary;
  const auto append = [&](std::string_view word) {
    ids_[0].push_back(vocabulary.intern(word));
    if (words.size() < vocabulary.size()) words.push_back(word);
  };
  const auto end_sentence = [&] {
    ids_[0].push_back(kBoundary);
    starts_.push_back(static_cast<Id>(ids_[0].size()));
  };
  // An upper bound: a word and its separator take at least two bytes.
  ids_[0].reserve(captions.value_count() / 2 + 2 * captions.size() + 1);
  words.push_back("");
  vocabulary.intern("");
  end_sentence();
  for (std::size_t row = 0; row < captions.size(); ++row) {
    for_each_word(captions[row], append);
    end_sentence();
  }
  return words;
}

NgramTable::Level NgramIndex::assign_ngram_ids(std::size_t order,
                                               const std::vector<Id>& sorted_starts,
                                               std::size_t vocabulary_size) {
  NgramTable::Level level;
  level.word_offsets.resize(vocabulary_size + 1);
  level.suffix_ids.resize(sorted_starts.size());
  ids_[order - 1].resize(ids_[0].size());

  Id distinct_count = 0;
  std::uint64_t previous_key = make_ngram_key(kNoId, kNoId);
  for (const Id start : sorted_starts) {
    const Id word = ids_[0][start], suffix_id = ids_[order - 2][start + 1];
    const std::uint64_t key = make_ngram_key(word, suffix_id);
    const bool is_new = key != previous_key;
    previous_key = key;
    distinct_count += is_new ? 1 : 0;
    level.word_offsets[word + 1] += is_new ? 1 : 0;
    level.suffix_ids[distinct_count - 1] = suffix_id;
    ids_[order - 1][start] = distinct_count - 1;
  }
  level.suffix_ids.resize(distinct_count);
  std::vector<Id>& offsets = level.word_offsets;
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  return level;
}

}  // namespace cc12m
