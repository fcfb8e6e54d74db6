#include "meteor/aligner.hpp"

#include <algorithm>
#include <cstdlib>
#include <tuple>

namespace cc12m::meteor {
namespace {

// A cost packs three criteria into one integer. From the most to the least significant bits: the
// match credit not yet earned, the number of completed chunks, and the distance.
constexpr std::uint64_t kChunkUnit = std::uint64_t{1} << 35;
constexpr std::uint64_t kCreditUnit = std::uint64_t{1} << 49;
constexpr std::uint64_t kInitialCost = 2 * kMaxWords * kCreditUnit;
static_assert(std::uint64_t{kMaxMatches} * kMaxWords < kChunkUnit &&
              kMaxWords < kCreditUnit / kChunkUnit && kInitialCost / kCreditUnit == 2 * kMaxWords);

// A sentinel for `chunk_end`. It is unambiguous because no match ends at position 0.
constexpr Position kNoChunk = 0;

// An inexact match earns half of its word count in each caption, rounded down. An inexact match of
// two single words therefore earns 0, and is kept only if it overlaps no other match or adds no
// chunk.
std::uint64_t get_credit(const Match& match) {
  if (match.kind == MatchKind::kExact) return 2;
  return match.prediction.length / 2u + match.reference.length / 2u;
}

std::uint64_t get_distance(const Match& match) {
  return static_cast<std::uint64_t>(std::abs(match.prediction.start - match.reference.start));
}

// Returns whether Meteor tries match `a` before match `b`.
bool is_tried_before(const Match& a, const Match& b) {
  if (a.reference.start != b.reference.start) return a.reference.start < b.reference.start;
  if (a.kind != b.kind) return a.kind < b.kind;
  if (a.kind == MatchKind::kParaphraseOfReference) {
    return std::tie(a.reference.length, a.rank, a.prediction.start) <
           std::tie(b.reference.length, b.rank, b.prediction.start);
  }
  return std::tie(a.prediction.start, a.prediction.length, a.rank) <
         std::tie(b.prediction.start, b.prediction.length, b.rank);
}

}  // namespace

const Alignment& Aligner::align(std::vector<Match>& matches, std::size_t prediction_length,
                                std::size_t reference_length) {
  std::sort(matches.begin(), matches.end(),
            [](const Match& a, const Match& b) { return is_tried_before(a, b); });
  count_coverage(matches, prediction_length, reference_length);
  stride_ = prediction_length / 64 + 1;  // Each mask element has the bits of 64 words.
  matched_masks_.assign(kBeamSize * stride_, 0);
  next_matched_masks_.resize(matched_masks_.size());
  beam_.assign(1, {kInitialCost, kNoId, kNoChunk, 0});
  history_.clear();

  Id last = 0;
  for (std::size_t position = 0; position < reference_length; ++position) {
    // In a run of words without matches, the first one ends all open chunks, so the rest are
    // skipped.
    if (position > 0 && reference_coverage_[position - 1] + reference_coverage_[position] == 0) {
      continue;
    }
    const Id first = last;
    while (last < matches.size() && matches[last].reference.start == position) ++last;
    generate_candidates(position, matches, first, last);
    advance_beam(position, matches);
  }
  backtrack_best_hypothesis(matches);
  return alignment_;
}

void Aligner::count_coverage(Span<Match> matches, std::size_t prediction_length,
                             std::size_t reference_length) {
  prediction_coverage_.assign(prediction_length, 0);
  reference_coverage_.assign(reference_length, 0);
  const auto add_coverage = [](WordRange range, std::vector<Id>& coverage) {
    for (std::size_t word_index = range.start; word_index < range.end(); ++word_index) {
      ++coverage[word_index];
    }
  };
  for (const Match& match : matches) {
    add_coverage(match.prediction, prediction_coverage_);
    add_coverage(match.reference, reference_coverage_);
  }
}

bool Aligner::has_no_overlap(const Match& match) const {
  const auto is_covered_once = [](WordRange range, const std::vector<Id>& coverage) {
    return std::all_of(coverage.data() + range.start, coverage.data() + range.end(),
                       [](Id count) { return count == 1; });
  };
  return is_covered_once(match.prediction, prediction_coverage_) &&
         is_covered_once(match.reference, reference_coverage_);
}

bool Aligner::is_unmatched(std::size_t beam_index, WordRange range) const {
  for (std::size_t word_index = range.start; word_index < range.end(); ++word_index) {
    if (matched_masks_[beam_index * stride_ + word_index / 64] >> word_index % 64 & 1) return false;
  }
  return true;
}

// Fills `candidates_` with the lowest-cost extensions of the hypotheses in `beam_`.
// `matches[first]` to `matches[last - 1]` are the matches that start at reference word `position`.
void Aligner::generate_candidates(std::size_t position, Span<Match> matches, Id first, Id last) {
  const bool is_forced = last == first + 1 && has_no_overlap(matches[first]);
  candidate_count_ = 0;
  for (Id parent = 0; parent < beam_.size(); ++parent) {
    const Hypothesis& hypothesis = beam_[parent];
    std::uint64_t cost = hypothesis.cost;
    if (position < hypothesis.reference_end) {
      insert_candidate({cost, parent, kNoId});
      continue;
    }
    const std::uint64_t chunk_break_cost = hypothesis.chunk_end == kNoChunk ? 0 : kChunkUnit;
    for (Id match_index = first; match_index < last; ++match_index) {
      const Match& match = matches[match_index];
      if (!is_unmatched(parent, match.prediction)) continue;
      const bool continues_chunk = match.prediction.start == hypothesis.chunk_end;
      insert_candidate(
          {cost - get_credit(match) * kCreditUnit + (continues_chunk ? 0 : chunk_break_cost),
           parent, match_index});
      // Meteor adds a match's distance to the cost of the later alternatives, not to that match.
      cost += get_distance(match);
    }
    if (!is_forced) insert_candidate({cost + chunk_break_cost, parent, kNoId});
  }
}

// Inserts `candidate` into the sorted top-k list. On equal cost the earlier candidate stays first.
void Aligner::insert_candidate(const Candidate& candidate) {
  if (candidate_count_ == kBeamSize && candidate.cost >= candidates_.back().cost) return;
  candidate_count_ = std::min(candidate_count_ + 1, kBeamSize);
  std::size_t index = candidate_count_ - 1;
  for (; index > 0 && candidate.cost < candidates_[index - 1].cost; --index) {
    candidates_[index] = candidates_[index - 1];
  }
  candidates_[index] = candidate;
}

void Aligner::advance_beam(std::size_t position, Span<Match> matches) {
  next_beam_.resize(candidate_count_);
  for (std::size_t beam_index = 0; beam_index < candidate_count_; ++beam_index) {
    const Candidate& candidate = candidates_[beam_index];
    Hypothesis& hypothesis = next_beam_[beam_index] = beam_[candidate.parent];
    hypothesis.cost = candidate.cost;
    std::uint64_t* matched_mask = &next_matched_masks_[beam_index * stride_];
    // Most captions need one element, and copying it directly is faster than calling memmove.
    matched_mask[0] = matched_masks_[candidate.parent * stride_];
    if (stride_ > 1) {
      std::copy_n(&matched_masks_[candidate.parent * stride_], stride_, matched_mask);
    }
    if (candidate.match == kNoId) {
      if (position >= hypothesis.reference_end) hypothesis.chunk_end = kNoChunk;
      continue;
    }
    const Match& match = matches[candidate.match];
    history_.push_back({candidate.match, hypothesis.last_node});
    hypothesis.last_node = static_cast<Id>(history_.size() - 1);
    hypothesis.chunk_end = static_cast<Position>(match.prediction.end());
    hypothesis.reference_end = static_cast<Position>(match.reference.end());
    for (std::size_t word_index = match.prediction.start; word_index < match.prediction.end();
         ++word_index) {
      matched_mask[word_index / 64] |= std::uint64_t{1} << word_index % 64;
    }
  }
  beam_.swap(next_beam_);
  matched_masks_.swap(next_matched_masks_);
}

void Aligner::backtrack_best_hypothesis(Span<Match> matches) {
  for (Hypothesis& hypothesis : beam_) {
    hypothesis.cost += hypothesis.chunk_end == kNoChunk ? 0 : kChunkUnit;
  }
  const Hypothesis& best =
      *std::min_element(beam_.begin(), beam_.end(),
                        [](const Hypothesis& a, const Hypothesis& b) { return a.cost < b.cost; });
  alignment_.chunk_count = best.cost % kCreditUnit / kChunkUnit;
  alignment_.matches.clear();
  for (Id node = best.last_node; node != kNoId; node = history_[node].previous) {
    alignment_.matches.push_back(matches[history_[node].match]);
  }
}

}  // namespace cc12m::meteor
