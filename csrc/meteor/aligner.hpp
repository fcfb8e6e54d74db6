// Selects a non-overlapping subset of the candidate matches with Meteor's beam search.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "meteor/matcher.hpp"

namespace cc12m::meteor {

struct Alignment {
  // No two matches overlap.
  std::vector<Match> matches;
  // The number of runs of matches that are adjacent and in order in both captions.
  std::size_t chunk_count;
};

// The METEOR papers maximise the words covered, then minimise the chunk count, then the distance.
// This search instead reproduces the observed behaviour of Meteor 1.5, including its deviations
// from that objective and its tie-breaking, because scores depend on both.
//
// An aligner reuses its buffers across caption pairs.
class Aligner {
 public:
  // Sorts `matches` in place. The result is valid until the next call.
  const Alignment& align(std::vector<Match>& matches, std::size_t prediction_length,
                         std::size_t reference_length);

 private:
  static constexpr std::size_t kBeamSize = 40;  // Meteor's default

  // A beam entry: a partial alignment of the reference words processed so far.
  struct Hypothesis {
    std::uint64_t cost;
    // The index of its last match in `history_`, or kNoId.
    Id last_node;
    // The end of the last match in the prediction (`chunk_end`) and in the reference. `chunk_end`
    // is kNoChunk after an unmatched word.
    Position chunk_end, reference_end;
  };

  // A candidate for the next beam: the hypothesis `parent` extended by `match`.
  struct Candidate {
    std::uint64_t cost;
    Id parent;
    Id match;  // kNoId if no match is added.
  };

  struct HistoryNode {
    Id match, previous;
  };

  void count_coverage(Span<Match> matches, std::size_t prediction_length,
                      std::size_t reference_length);
  bool has_no_overlap(const Match& match) const;
  void generate_candidates(std::size_t position, Span<Match> matches, Id first, Id last);
  void insert_candidate(const Candidate& candidate);
  void advance_beam(std::size_t position, Span<Match> matches);
  bool is_unmatched(std::size_t beam_index, WordRange range) const;
  void backtrack_best_hypothesis(Span<Match> matches);

  // How many matches cover each word.
  std::vector<Id> prediction_coverage_, reference_coverage_;
  // The hypotheses and candidates are sorted by ascending cost.
  std::vector<Hypothesis> beam_, next_beam_;
  std::array<Candidate, kBeamSize> candidates_;
  std::size_t candidate_count_ = 0;
  // For each hypothesis, a bitmask of the prediction words that it has matched, in `stride_`
  // elements.
  std::vector<std::uint64_t> matched_masks_, next_matched_masks_;
  std::size_t stride_ = 0;
  std::vector<HistoryNode> history_;
  Alignment alignment_;
};

}  // namespace cc12m::meteor
