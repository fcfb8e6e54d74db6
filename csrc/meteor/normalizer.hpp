// Meteor's `-norm` option for English, which retokenises the output of the PTB tokenizer.
#pragma once

#include <string>
#include <string_view>

#include "meteor/index.hpp"

namespace cc12m::meteor {

// Returns the caption's lower-case words, separated by one or more spaces. The result is a view of
// `caption` if it needs no change, which is the common case, and otherwise a view of `buffer`.
std::string_view normalize(std::string_view caption, const MeteorIndex& index, std::string& buffer);

}  // namespace cc12m::meteor
