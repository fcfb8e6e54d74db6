// The properties of a word that Meteor's matchers use.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "meteor/index.hpp"

namespace cc12m::meteor {

struct Word {
  // Meteor compares words and stems by Java's String.hashCode, so `an` matches `c0`. This
  // implementation reproduces those collisions.
  std::uint32_t hash, stem_hash;
  // The index ids of the word and of the one-word phrase that it forms. Either may be kNoId.
  Id id, phrase;
  bool is_function_word;
  // The WordNet synsets of the word and of its base forms.
  std::vector<Cell> synsets;
};

Word look_up_word(std::string_view word_text, const MeteorIndex& index);

}  // namespace cc12m::meteor
