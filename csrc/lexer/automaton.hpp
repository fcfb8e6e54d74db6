// A lazily built DFA that matches all lexer rules at once.
#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string_view>
#include <vector>

#include "lexer/alphabet.hpp"
#include "lexer/pattern.hpp"

namespace cc12m::lexer {

// Matches `token` if the lookahead pattern `context` follows it. The context is not consumed.
struct Rule {
  std::string_view token, context;
};

inline constexpr std::size_t kMaxRules = 128;
inline constexpr std::size_t kNoRule = kMaxRules;

// Builds an NFA by Thompson's construction, and DFA states on demand by subset construction, as RE2
// does. Real captions reach few of the DFA states, and building all of them would take longer than
// scoring a dataset.
//
// Thread-safe. The mutex is locked only when a transition is computed for the first time.
class Automaton {
 private:
  using NodeId = std::uint32_t;

 public:
  class State {
   public:
    // The first rule that matches the text read so far, context included.
    std::size_t rule = kNoRule;
    // The rules whose token, without its context, matches the text read so far.
    std::bitset<kMaxRules> token_ends;
    // Whether no rule can match more text.
    bool is_terminal = true;

   private:
    friend class Automaton;
    const std::vector<NodeId>* nodes_ = nullptr;
    mutable std::array<std::atomic<const State*>, kMaxSymbols> next_{};
  };

  Automaton(const std::vector<Rule>& rules, const NameTable& names);

  const State* start() const { return start_; }

  const State* step(const State* from, char32_t c) const {
    const Symbol symbol = alphabet_[c];
    const State* cached = from->next_[symbol].load(std::memory_order_acquire);
    return cached != nullptr ? cached : add_transition(from, symbol);
  }

 private:
  // An NFA state.
  struct Node {
    enum class Kind { kConsume, kSplit, kTokenEnd, kMatch };
    Kind kind;
    std::vector<NodeId> next{};
    SymbolSet symbols{};
    std::size_t rule = kNoRule;
  };

  Automaton(const std::vector<Pattern>& tokens_and_contexts, const NameTable& names);

  NodeId add_node(Node node);
  NodeId compile(const Pattern& pattern, NodeId next);
  NodeId compile_repeat(const Pattern& pattern, NodeId next);
  const State* get_or_create_state(std::vector<NodeId> pending) const;
  const State* add_transition(const State* from, Symbol symbol) const;

  Alphabet alphabet_;
  std::vector<Node> nodes_;
  mutable std::mutex mutex_;
  mutable std::map<std::vector<NodeId>, State> states_;
  const State* start_;
};

}  // namespace cc12m::lexer
