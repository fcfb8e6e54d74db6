#include "meteor/corpus.hpp"

#include <string_view>
#include <utility>

#include "base/parallel.hpp"
#include "meteor/normalizer.hpp"
#include "meteor/split.hpp"

namespace cc12m::meteor {
namespace {

// Each block is about 0.5 ms of work, enough to amortise starting a thread.
constexpr std::size_t kCaptionsPerBlock = 1024;
constexpr std::size_t kWordsPerBlock = 512;

std::vector<StringArray> normalize_blocks(const StringArray& captions, const MeteorIndex& index,
                                          std::size_t thread_count) {
  std::vector<StringArray> blocks(count_blocks(captions.size(), kCaptionsPerBlock));
  for_each_block(captions.size(), kCaptionsPerBlock, thread_count, [&](Block block) {
    StringArray normalized;
    std::string buffer;
    for (std::size_t row = block.begin; row < block.end; ++row) {
      normalized.push_back(normalize(captions[row], index, buffer));
    }
    blocks[block.index] = std::move(normalized);
  });
  return blocks;
}

// Appends to `occurrences` each phrase in `words` that is in `index`, identified by its id in
// `index`.
void append_phrase_occurrences(Span<Id> words, const std::vector<Word>& vocabulary,
                               const MeteorIndex& index, std::vector<Occurrence>& occurrences) {
  for (Position start = 0; start < words.size(); ++start) {
    WordRange range{start, 1};
    for (Id phrase = vocabulary[words[start]].phrase; phrase != kNoId; ++range.length) {
      occurrences.push_back({phrase, range});
      if (range.end() == words.size()) break;
      phrase = index.extend_phrase(phrase, vocabulary[words[range.end()]].id);
    }
  }
}

}  // namespace

Corpus::Corpus(const StringArray& captions, const MeteorIndex& index, std::size_t thread_count,
               const std::function<std::string(std::size_t)>& format_name) {
  const std::vector<StringArray> blocks = normalize_blocks(captions, index, thread_count);
  Interner<std::string_view> ids;
  std::vector<std::string_view> word_texts;
  std::vector<Id> words;
  for (const StringArray& block : blocks) {
    for (std::size_t row = 0; row < block.size(); ++row) {
      words.clear();
      for_each_part(block[row], ' ', [&](std::string_view word_text) {
        words.push_back(ids.intern(word_text));
        if (words.back() == word_texts.size()) word_texts.push_back(word_text);
      });
      if (words.size() > kMaxWords) {
        throw CaptionTooLongError(format_name(words_.size()) + " has " +
                                  std::to_string(words.size()) +
                                  " words, but METEOR supports up to " + std::to_string(kMaxWords));
      }
      words_.push_back(words);
    }
  }

  vocabulary_.resize(word_texts.size());
  for_each_block(word_texts.size(), kWordsPerBlock, thread_count, [&](Block block) {
    for (std::size_t word = block.begin; word < block.end; ++word) {
      vocabulary_[word] = look_up_word(word_texts[word], index);
    }
  });
  find_phrases(index, thread_count);
}

void Corpus::find_phrases(const MeteorIndex& index, std::size_t thread_count) {
  std::vector<RaggedArray<Occurrence>> blocks(count_blocks(words_.size(), kCaptionsPerBlock));
  for_each_block(words_.size(), kCaptionsPerBlock, thread_count, [&](Block block) {
    RaggedArray<Occurrence> phrases;
    std::vector<Occurrence> occurrences;
    for (std::size_t row = block.begin; row < block.end; ++row) {
      occurrences.clear();
      append_phrase_occurrences(words_[row], vocabulary_, index, occurrences);
      phrases.push_back(occurrences);
    }
    blocks[block.index] = std::move(phrases);
  });

  std::size_t occurrence_count = words_.value_count();
  for (const RaggedArray<Occurrence>& block : blocks) occurrence_count += block.value_count();
  occurrences_.reserve(words_.size(), occurrence_count);
  std::vector<Occurrence> terms;
  for (const RaggedArray<Occurrence>& block : blocks) {
    for (std::size_t row = 0; row < block.size(); ++row) {
      terms.clear();
      Position start = 0;
      for (const Id word : words_[occurrences_.size()]) terms.push_back({word, {start++, 1}});
      for (const auto& [phrase, range] : block[row]) {
        terms.push_back({intern_phrase(phrase), range});
      }
      occurrences_.push_back(terms);
    }
  }
}

Id Corpus::intern_phrase(Id phrase) {
  const Id phrase_index = phrase_indices_.intern(phrase);
  if (phrase_index == phrases_.size()) {
    phrases_.push_back(phrase);
    if (phrase >= has_phrase_.size()) has_phrase_.resize(std::size_t{phrase} + 1);
    has_phrase_[phrase] = true;
  }
  return static_cast<Id>(vocabulary_.size()) + phrase_index;
}

}  // namespace cc12m::meteor
