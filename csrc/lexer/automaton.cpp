#include "lexer/automaton.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace cc12m::lexer {
namespace {

std::vector<Pattern> parse_rules(const std::vector<Rule>& rules, const NameTable& names) {
  if (rules.size() > kMaxRules) throw std::logic_error("the rule count exceeds kMaxRules");
  std::vector<Pattern> tokens_and_contexts;
  for (const Rule& rule : rules) {
    tokens_and_contexts.push_back(parse(rule.token, names));
    tokens_and_contexts.push_back(parse(rule.context, names));
  }
  return tokens_and_contexts;
}

}  // namespace

Automaton::Automaton(const std::vector<Rule>& rules, const NameTable& names)
    : Automaton(parse_rules(rules, names), names) {}

Automaton::Automaton(const std::vector<Pattern>& tokens_and_contexts, const NameTable& names)
    : alphabet_(names.classes, tokens_and_contexts) {
  std::vector<NodeId> entries;
  for (std::size_t rule = 0; 2 * rule < tokens_and_contexts.size(); ++rule) {
    const NodeId match = add_node({Node::Kind::kMatch, {}, {}, rule});
    const NodeId context = compile(tokens_and_contexts[2 * rule + 1], match);
    const NodeId token_end = add_node({Node::Kind::kTokenEnd, {context}, {}, rule});
    entries.push_back(compile(tokens_and_contexts[2 * rule], token_end));
  }
  start_ = get_or_create_state(std::move(entries));
}

Automaton::NodeId Automaton::add_node(Node node) {
  nodes_.push_back(std::move(node));
  return static_cast<NodeId>(nodes_.size() - 1);
}

// Returns the entry node of an NFA fragment that matches `pattern` and then continues at `next`.
Automaton::NodeId Automaton::compile(const Pattern& pattern, NodeId next) {
  switch (pattern.kind) {
    case Pattern::Kind::kSet:
      return add_node({Node::Kind::kConsume, {next}, alphabet_.get_symbols(pattern.set)});
    case Pattern::Kind::kSequence:
      for (auto part = pattern.parts.rbegin(); part != pattern.parts.rend(); ++part) {
        next = compile(*part, next);
      }
      return next;
    case Pattern::Kind::kAlternation: {
      Node split{Node::Kind::kSplit};
      for (const Pattern& part : pattern.parts) split.next.push_back(compile(part, next));
      return add_node(std::move(split));
    }
    case Pattern::Kind::kRepeat:
      return compile_repeat(pattern, next);
  }
  throw std::logic_error("unknown Pattern::Kind");
}

Automaton::NodeId Automaton::compile_repeat(const Pattern& pattern, NodeId next) {
  const Pattern& part = pattern.parts.front();
  NodeId entry = next;
  if (pattern.max == Pattern::kUnbounded) {
    entry = add_node({Node::Kind::kSplit});
    const NodeId body = compile(part, entry);
    nodes_[entry].next = {body, next};
  }
  for (int i = pattern.min; i < pattern.max; ++i) {
    entry = add_node({Node::Kind::kSplit, {compile(part, entry), next}});
  }
  for (int i = 0; i < pattern.min; ++i) entry = compile(part, entry);
  return entry;
}

// Returns the DFA state for the epsilon closure of the NFA nodes in `pending`, creating it if
// needed.
const Automaton::State* Automaton::get_or_create_state(std::vector<NodeId> pending) const {
  std::vector<NodeId> closure;
  std::vector<bool> seen(nodes_.size());
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (seen[id]) continue;
    seen[id] = true;
    const Node& node = nodes_[id];
    if (node.kind != Node::Kind::kSplit) closure.push_back(id);
    if (node.kind != Node::Kind::kConsume) {
      pending.insert(pending.end(), node.next.begin(), node.next.end());
    }
  }
  std::sort(closure.begin(), closure.end());

  const auto [entry, is_new] = states_.try_emplace(std::move(closure));
  State& state = entry->second;
  if (!is_new) return &state;
  state.nodes_ = &entry->first;
  for (const NodeId id : entry->first) {
    const Node& node = nodes_[id];
    if (node.kind == Node::Kind::kConsume) state.is_terminal = false;
    if (node.kind == Node::Kind::kTokenEnd) state.token_ends.set(node.rule);
    if (node.kind == Node::Kind::kMatch) state.rule = std::min(state.rule, node.rule);
  }
  return &state;
}

const Automaton::State* Automaton::add_transition(const State* from, Symbol symbol) const {
  const std::lock_guard<std::mutex> lock(mutex_);
  std::vector<NodeId> targets;
  for (const NodeId id : *from->nodes_) {
    if (nodes_[id].symbols[symbol]) targets.push_back(nodes_[id].next.front());
  }
  const State* to = get_or_create_state(std::move(targets));
  from->next_[symbol].store(to, std::memory_order_release);
  return to;
}

}  // namespace cc12m::lexer
