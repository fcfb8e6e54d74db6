#include "metrics/meteor.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <stdexcept>
#include <string>

#include "base/parallel.hpp"
#include "meteor/aligner.hpp"
#include "meteor/matcher.hpp"

namespace cc12m {
namespace {

using meteor::Corpus;
using meteor::Match;
using meteor::MatchKind;
using meteor::WordRange;
using Statistics = Meteor::Statistics;

// The parameters for English of Denkowski and Lavie (2014).
constexpr double kAlpha = 0.85, kBeta = 0.2, kGamma = 0.6;
// Word weights: delta = 0.75 and 1 - delta, in units of 1/4.
constexpr int kContentWordWeight = 3, kFunctionWordWeight = 1;
// The matcher weights (exact 1, stem 0.6, synonym 0.8, paraphrase 0.6), in units of 1/5.
constexpr int get_matcher_weight(MatchKind kind) {
  return kind == MatchKind::kExact ? 5 : kind == MatchKind::kSynonym ? 4 : 3;
}

// Each block is about 0.5 ms of work, enough to amortise starting a thread.
constexpr std::size_t kImagesPerBlock = 64;

// A prediction or a reference.
struct Caption {
  const Corpus& corpus;
  Span<Id> words;

  int get_word_weight(std::size_t position) const {
    return corpus.vocabulary()[words[position]].is_function_word ? kFunctionWordWeight
                                                                 : kContentWordWeight;
  }

  int get_match_weight(WordRange range, MatchKind kind) const {
    int total = 0;
    for (std::size_t position = range.start; position < range.end(); ++position) {
      total += get_word_weight(position);
    }
    return total * get_matcher_weight(kind);
  }

  int get_weighted_length() const {
    return get_match_weight({0, static_cast<meteor::Position>(words.size())}, MatchKind::kExact);
  }
};

// If all words align in a single chunk, Meteor counts 0 chunks, in the corpus total as well.
void set_chunk_count(std::size_t chunk_count, std::size_t word_count, Statistics& statistics) {
  const bool is_complete = statistics[Meteor::kAlignedWords] == static_cast<double>(word_count);
  statistics[Meteor::kChunks] =
      is_complete && chunk_count == 1 ? 0 : static_cast<double>(chunk_count);
}

Statistics compute_alignment_statistics(const meteor::Alignment& alignment,
                                        const Caption& prediction, const Caption& reference) {
  Statistics statistics{};
  statistics[Meteor::kPredictionLength] = prediction.get_weighted_length();
  statistics[Meteor::kReferenceLength] = reference.get_weighted_length();
  for (const Match& match : alignment.matches) {
    statistics[Meteor::kPredictionMatches] +=
        prediction.get_match_weight(match.prediction, match.kind);
    statistics[Meteor::kReferenceMatches] +=
        reference.get_match_weight(match.reference, match.kind);
    statistics[Meteor::kAlignedWords] += match.prediction.length + match.reference.length;
  }
  set_chunk_count(alignment.chunk_count, prediction.words.size() + reference.words.size(),
                  statistics);
  return statistics;
}

// Finds an image's best reference by branch and bound: a reference is aligned only if its upper
// bound could beat the best score so far.
class ReferenceSelector {
 public:
  ReferenceSelector(const Corpus& predictions, const Corpus& references, const meteor::Links& links)
      : predictions_(predictions),
        references_(references),
        matcher_(predictions, references, links) {}

  // Returns std::nullopt if there are more than kMaxMatches candidate matches.
  std::optional<Statistics> find_best(std::size_t image, std::size_t begin_row,
                                      std::size_t end_row) {
    if (!matcher_.match(image, begin_row, end_row)) return std::nullopt;
    const Caption prediction{predictions_, predictions_.words(image)};
    candidates_.clear();
    for (std::size_t row = begin_row; row < end_row; ++row) {
      const Caption reference{references_, references_.words(row)};
      candidates_.push_back(
          {compute_upper_bound(matcher_.matches(row - begin_row), prediction, reference), row});
    }
    std::sort(candidates_.begin(), candidates_.end(), is_better);

    ScoredReference best{-1, 0};
    Statistics result{};
    for (const ScoredReference& candidate : candidates_) {
      if (!is_better(candidate, best)) break;
      const Caption reference{references_, references_.words(candidate.row)};
      const meteor::Alignment& alignment =
          aligner_.align(matcher_.matches(candidate.row - begin_row), prediction.words.size(),
                         reference.words.size());
      const Statistics statistics = compute_alignment_statistics(alignment, prediction, reference);
      if (const ScoredReference scored{Meteor::score(statistics), candidate.row};
          is_better(scored, best)) {
        best = scored;
        result = statistics;
      }
    }
    return result;
  }

 private:
  struct ScoredReference {
    double score;
    std::size_t row;
  };

  // The first reference wins a tie, which matters because its length enters the corpus's total.
  static bool is_better(const ScoredReference& a, const ScoredReference& b) {
    return a.score > b.score || (a.score == b.score && a.row < b.row);
  }

  // Returns the score if every word had its highest-weighted match and all matches formed one
  // chunk. Each step of the formula is monotonic under floating-point rounding, so the bound needs
  // no margin.
  double compute_upper_bound(const std::vector<Match>& matches, const Caption& prediction,
                             const Caption& reference) {
    Statistics statistics = compute_alignment_statistics({{}, 0}, prediction, reference);
    const auto add_side = [&](const Caption& caption, WordRange Match::* side,
                              Meteor::Column column) {
      best_matcher_weights_.assign(caption.words.size(), 0);
      for (const Match& match : matches) {
        for (std::size_t position = (match.*side).start; position < (match.*side).end();
             ++position) {
          best_matcher_weights_[position] =
              std::max(best_matcher_weights_[position], get_matcher_weight(match.kind));
        }
      }
      for (std::size_t position = 0; position < best_matcher_weights_.size(); ++position) {
        statistics[column] += best_matcher_weights_[position] * caption.get_word_weight(position);
        statistics[Meteor::kAlignedWords] += best_matcher_weights_[position] > 0 ? 1 : 0;
      }
    };
    add_side(prediction, &Match::prediction, Meteor::kPredictionMatches);
    add_side(reference, &Match::reference, Meteor::kReferenceMatches);
    set_chunk_count(1, prediction.words.size() + reference.words.size(), statistics);
    return Meteor::score(statistics);
  }

  const Corpus& predictions_;
  const Corpus& references_;
  meteor::Matcher matcher_;
  meteor::Aligner aligner_;
  std::vector<ScoredReference> candidates_;
  std::vector<int> best_matcher_weights_;
};

std::string format_subscript(std::size_t index) { return "[" + std::to_string(index) + "]"; }

std::string format_prediction_name(std::size_t image) {
  return "predictions" + format_subscript(image);
}

std::string format_reference_name(const References& references, std::size_t row) {
  std::size_t image = 0;
  while (references.row_offset(image + 1) <= row) ++image;
  return "references" + format_subscript(image) +
         format_subscript(row - references.row_offset(image));
}

}  // namespace

Meteor::Meteor(const References& references, const meteor::MeteorIndex& index,
               std::size_t thread_count)
    : references_(references),
      index_(index),
      corpus_(references.captions(), index, thread_count,
              [&](std::size_t row) { return format_reference_name(references, row); }),
      linker_(corpus_, index) {}

std::vector<Statistics> Meteor::compute_statistics(const StringArray& predictions,
                                                   std::size_t thread_count) const {
  if (predictions.size() != references_.image_count()) {
    throw std::invalid_argument("expected exactly one prediction per image");
  }
  const Corpus prediction_corpus(predictions, index_, thread_count, format_prediction_name);
  const meteor::Links links = linker_.link(prediction_corpus, thread_count);

  std::vector<Statistics> rows(predictions.size());
  // Failures are recorded per block and thrown after the loop, so that the image named in the error
  // does not depend on thread scheduling. The value `rows.size()` means that no image failed.
  std::vector<std::size_t> failed_images(count_blocks(rows.size(), kImagesPerBlock), rows.size());
  for_each_block(rows.size(), kImagesPerBlock, thread_count, [&](Block block) {
    ReferenceSelector selector(prediction_corpus, corpus_, links);
    for (std::size_t image = block.begin; image < block.end; ++image) {
      const auto best = selector.find_best(image, references_.row_offset(image),
                                           references_.row_offset(image + 1));
      if (!best) {
        failed_images[block.index] = image;
        return;
      }
      rows[image] = *best;
    }
  });
  for (const std::size_t image : failed_images) {
    if (image == rows.size()) continue;
    throw meteor::CaptionTooLongError(
        format_prediction_name(image) +
        " and its references are too long and repetitive: " + "they have more than " +
        std::to_string(meteor::kMaxMatches) + " candidate matches, the limit for METEOR");
  }
  return rows;
}

double Meteor::score(const Statistics& statistics) {
  if (statistics[kPredictionMatches] == 0) return 0;
  const double precision = statistics[kPredictionMatches] / statistics[kPredictionLength];
  const double recall = statistics[kReferenceMatches] / statistics[kReferenceLength];
  // This expression rounds exactly as Meteor's does, which matters because rounding breaks ties
  // between references.
  const double harmonic_mean = 1 / ((1 - kAlpha) / precision + kAlpha / recall);
  const double fragmentation = statistics[kChunks] / (statistics[kAlignedWords] / 2);
  return harmonic_mean * (1 - kGamma * std::pow(fragmentation, kBeta));
}

}  // namespace cc12m
