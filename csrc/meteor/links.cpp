#include "meteor/links.hpp"

#include <algorithm>

#include "base/parallel.hpp"

namespace cc12m::meteor {
namespace {

// Each block is about 0.5 ms of work, enough to amortise starting a thread.
constexpr std::size_t kTermsPerBlock = 1024;

// A prediction term and one of its links.
using TermLink = std::pair<Id, Link>;

// Calls `visit(term id in target, rank)` for each paraphrase of `phrase` that occurs in `target`.
template <class Visit>
void for_each_paraphrase(Id phrase, const MeteorIndex& index, const Corpus& target, Visit visit) {
  std::uint16_t rank = 0;
  for (const Id paraphrase : index.paraphrases(phrase)) {
    if (const Id term = target.find_term(paraphrase); term != kNoId) visit(term, rank);
    ++rank;
  }
}

// Returns the kParaphraseOfReference links, sorted by prediction term. The index maps only from a
// source phrase to its paraphrases, so the search has to start from the reference phrases.
std::vector<TermLink> find_reference_paraphrase_links(const Corpus& references,
                                                      const Corpus& predictions,
                                                      const MeteorIndex& index,
                                                      std::size_t thread_count) {
  const std::vector<Id>& phrases = references.phrases();
  std::vector<std::vector<TermLink>> blocks(count_blocks(phrases.size(), kTermsPerBlock));
  for_each_block(phrases.size(), kTermsPerBlock, thread_count, [&](Block block) {
    for (std::size_t phrase_index = block.begin; phrase_index < block.end; ++phrase_index) {
      const auto source = static_cast<Id>(references.vocabulary().size() + phrase_index);
      for_each_paraphrase(
          phrases[phrase_index], index, predictions, [&](Id prediction_term, std::uint16_t rank) {
            blocks[block.index].push_back(
                {prediction_term, {source, rank, MatchKind::kParaphraseOfReference}});
          });
    }
  });
  std::vector<TermLink> links;
  for (const auto& block : blocks) links.insert(links.end(), block.begin(), block.end());
  std::sort(links.begin(), links.end(),
            [](const TermLink& a, const TermLink& b) { return a.first < b.first; });
  return links;
}

// Calls `visit(value)` for each (key, value) pair in `sorted` whose key equals `key`.
template <class Value, class Visit>
void for_each_with_key(std::uint32_t key,
                       const std::vector<std::pair<std::uint32_t, Value>>& sorted, Visit visit) {
  auto iterator = std::partition_point(sorted.begin(), sorted.end(),
                                       [key](const auto& pair) { return pair.first < key; });
  for (; iterator != sorted.end() && iterator->first == key; ++iterator) visit(iterator->second);
}

}  // namespace

Linker::Linker(const Corpus& references, const MeteorIndex& index)
    : references_(references), index_(index) {
  Id term = 0;
  for (const Word& word : references.vocabulary()) {
    by_hash_.emplace_back(word.hash, term);
    by_stem_.emplace_back(word.stem_hash, term);
    for (const Cell synset : word.synsets) by_synset_.emplace_back(synset, term);
    ++term;
  }
  for (WordsByKey* words : {&by_hash_, &by_stem_, &by_synset_}) {
    std::sort(words->begin(), words->end());
  }
}

void Linker::link_word(const Word& word, std::vector<Link>& links) const {
  const auto add_unless_equal = [&](Id term, MatchKind kind) {
    if (references_.vocabulary()[term].hash != word.hash) links.push_back({term, 0, kind});
  };
  // Two words form one match, however many synsets they share.
  std::vector<Id> synonyms;
  for (const Cell synset : word.synsets) {
    for_each_with_key(synset, by_synset_, [&](Id term) { synonyms.push_back(term); });
  }
  std::sort(synonyms.begin(), synonyms.end());
  synonyms.erase(std::unique(synonyms.begin(), synonyms.end()), synonyms.end());

  for_each_with_key(word.hash, by_hash_,
                    [&](Id term) { links.push_back({term, 0, MatchKind::kExact}); });
  for_each_with_key(word.stem_hash, by_stem_,
                    [&](Id term) { add_unless_equal(term, MatchKind::kStem); });
  for (const Id term : synonyms) add_unless_equal(term, MatchKind::kSynonym);
}

Links Linker::link(const Corpus& predictions, std::size_t thread_count) const {
  const std::vector<TermLink> reference_paraphrase_links =
      find_reference_paraphrase_links(references_, predictions, index_, thread_count);
  const std::size_t word_count = predictions.vocabulary().size();
  std::vector<Links> blocks(count_blocks(predictions.term_count(), kTermsPerBlock));
  for_each_block(predictions.term_count(), kTermsPerBlock, thread_count, [&](Block block) {
    std::vector<Link> links;
    for (auto term = static_cast<Id>(block.begin); term < block.end; ++term) {
      links.clear();
      if (term < word_count) {
        link_word(predictions.vocabulary()[term], links);
      } else {
        for_each_with_key(term, reference_paraphrase_links,
                          [&](const Link& link) { links.push_back(link); });
        for_each_paraphrase(
            predictions.phrases()[term - word_count], index_, references_,
            [&](Id paraphrase, std::uint16_t rank) {
              links.push_back({paraphrase, rank, MatchKind::kParaphraseOfPrediction});
            });
      }
      blocks[block.index].push_back(links);
    }
  });
  return Links::concatenate(blocks);
}

}  // namespace cc12m::meteor
