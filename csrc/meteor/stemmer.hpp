// The Snowball English stemmer (Porter2), as it was from 2006 until Snowball 3.0 changed it.
#pragma once

#include <string>

namespace cc12m::meteor {

// Returns the stem of the lower-case `word`. UTF-16 is used because Meteor counts Java characters.
std::u16string stem(std::u16string word);

}  // namespace cc12m::meteor
