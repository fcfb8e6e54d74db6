#include "lexer/scanner.hpp"

#include <stdexcept>

#include "base/utf8.hpp"

namespace cc12m::lexer {
namespace {

// In "a,a,a,..." every token could start an e-mail address, so every scan would read to the end of
// the text, which takes quadratic time. A scan therefore memoizes the (position, state) pairs that
// led to no match, and later scans stop there (Reps, "Maximal-munch" tokenization in linear time,
// 1998). It records one pair per kMemoStride bytes, and only after kMemoStride bytes without a
// match, so ordinary text has no overhead.
constexpr std::size_t kMemoStride = 32;

}  // namespace

Match Scanner::match(std::size_t start) {
  const Automaton::State* state = automaton_.start();
  const Automaton::State* matched_state = nullptr;
  std::size_t end = start;
  std::vector<Visit> visits;

  for (std::size_t position = start; position < text_.size() && !state->is_terminal;) {
    const std::size_t previous_position = position;
    state = automaton_.step(state, utf8::decode(text_, position));
    if (state->rule != kNoRule) {
      matched_state = state;
      end = position;
    } else if (position - end > kMemoStride &&
               position / kMemoStride != previous_position / kMemoStride) {
      if (failed_visits_.count({position, state}) != 0) break;
      visits.emplace_back(position, state);
    }
  }
  if (matched_state == nullptr) throw std::logic_error("no rule matches");

  for (const Visit& visit : visits) {
    if (visit.first > end) failed_visits_.insert(visit);
  }
  const std::size_t rule = matched_state->rule;
  return {rule, matched_state->token_ends[rule] ? end : find_token_end(rule, start, end)};
}

// Returns the last offset at which the token of `rule` can end. The context starts there,
// provided that the token pattern cannot also match the beginning of the context.
std::size_t Scanner::find_token_end(std::size_t rule, std::size_t start,
                                    std::size_t context_end) const {
  const Automaton::State* state = automaton_.start();
  std::size_t end = context_end;
  for (std::size_t position = start; position < context_end;) {
    state = automaton_.step(state, utf8::decode(text_, position));
    if (state->token_ends[rule]) end = position;
  }
  return end;
}

}  // namespace cc12m::lexer
