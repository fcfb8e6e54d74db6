// Bindings for tokenised captions. They stay in C++ memory, so all metrics share one copy.
#include <charconv>
#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <utility>

#include "base/utf8.hpp"
#include "bindings/conversions.hpp"
#include "ngrams/references.hpp"
#include "tokenizer/tokenizer.hpp"

namespace cc12m {
namespace {

StringArray to_tokenized_captions(const py::list& captions, bool tokenized,
                                  std::size_t thread_count) {
  StringArray texts = to_string_array(captions);
  if (tokenized) return texts;
  return call_without_gil([&] { return tokenize(texts, thread_count); });
}

// Formats each caption's token ids as space-separated decimal numbers, so that token ids can use
// the same scorers and file formats as words. `ids` is the concatenation of all captions, and
// `lengths` gives each one's length. A caption stops at its first `end`, which is included if
// `keep_end` is true.
StringArray format_token_ids(const Array<std::int64_t>& ids, const Array<std::size_t>& lengths,
                             std::int64_t end, bool keep_end) {
  StringArray texts;
  std::string text;
  const std::int64_t* caption_ids = ids.data();
  auto remaining_count = static_cast<std::size_t>(ids.size());
  for (const std::size_t length : to_vector(lengths)) {
    if (length > remaining_count) {
      throw py::value_error("the sum of lengths exceeds the number of ids");
    }
    text.clear();
    for (const std::int64_t id : Span(caption_ids, length)) {
      if (id == end && !keep_end) break;
      char digits[sizeof "-9223372036854775808"];  // The longest int64 in decimal.
      text.append(digits, std::to_chars(digits, std::end(digits), id).ptr) += ' ';
      if (id == end) break;
    }
    texts.push_back(utf8::rstrip(text));
    caption_ids += length;
    remaining_count -= length;
  }
  return texts;
}

// Returns (image index, reference index within that image) for each reference that has no words.
std::vector<std::pair<std::size_t, std::size_t>> find_blank(const References& references) {
  std::vector<std::pair<std::size_t, std::size_t>> blank_indices;
  for (std::size_t image = 0; image < references.image_count(); ++image) {
    const std::size_t begin_row = references.row_offset(image);
    for (std::size_t row = begin_row; row < references.row_offset(image + 1); ++row) {
      if (utf8::rstrip(references.captions()[row]).empty()) {
        blank_indices.emplace_back(image, row - begin_row);
      }
    }
  }
  return blank_indices;
}

}  // namespace

void bind_captions(py::module_& module) {
  using namespace py::literals;
  using Counts = std::vector<std::size_t>;
  py::class_<StringArray>(module, "TokenizedCaptions")
      .def(py::init(&to_tokenized_captions), "captions"_a, py::kw_only(), "tokenized"_a,
           "thread_count"_a)
      .def_static("from_ids", &format_token_ids, "ids"_a, "lengths"_a, py::kw_only(), "end"_a,
                  "keep_end"_a)
      .def("__len__", &StringArray::size)
      .def("tolist", &to_list);
  py::class_<References>(module, "TokenizedReferences")
      .def(py::init([](const py::list& captions, const Counts& counts, bool tokenized,
                       std::size_t thread_count) {
             return std::make_unique<References>(
                 to_tokenized_captions(captions, tokenized, thread_count), counts);
           }),
           "captions"_a, "counts"_a, py::kw_only(), "tokenized"_a, "thread_count"_a)
      .def_static(
          "from_captions",
          [](const StringArray& captions, const Counts& counts) {
            return std::make_unique<References>(captions, counts);
          },
          "captions"_a, "counts"_a)
      .def("__len__", &References::image_count)
      .def("find_blank", &find_blank);
}

}  // namespace cc12m
