// The submodule _scorer.meteor.
#include "metrics/meteor.hpp"

#include <algorithm>
#include <memory>
#include <string>

#include "bindings/conversions.hpp"
#include "meteor/index_builder.hpp"
#include "meteor/normalizer.hpp"
#include "meteor/split.hpp"
#include "meteor/stemmer.hpp"

namespace cc12m {
namespace {

using meteor::Cell;
using meteor::MeteorIndex;
using CellArray = py::array_t<Cell, py::array::c_style>;

CellArray build_index(std::string_view function_words, std::string_view prefixes,
                      std::string_view synsets, std::string_view exceptions,
                      const py::function& read_paraphrases, std::uint64_t source_hash) {
  py::bytes chunk;
  const auto read_chunk = [&] {
    const py::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    chunk = read_paraphrases();
    return std::string_view(chunk);
  };
  return to_array(call_without_gil([&] {
    return meteor::build_index({function_words, prefixes, synsets, exceptions, read_chunk},
                               source_hash);
  }));
}

MeteorIndex open_index(const CellArray& file, std::uint64_t source_hash, std::size_t thread_count) {
  const Span<Cell> cells(file.data(), static_cast<std::size_t>(file.size()));
  return call_without_gil([&] { return MeteorIndex(cells, source_hash, thread_count); });
}

std::vector<std::string> normalize(const MeteorIndex& index, std::string_view caption) {
  std::string buffer;
  std::vector<std::string> words;
  meteor::for_each_part(meteor::normalize(caption, index, buffer), ' ',
                        [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

py::array_t<double> compute_scores(const py::array_t<double, py::array::c_style>& rows) {
  if (rows.ndim() != 2 || rows.shape(1) != Meteor::kColumnCount) {
    throw py::value_error("statistics must be a 2-D array with " +
                          std::to_string(Meteor::kColumnCount) + " columns");
  }
  std::vector<double> scores;
  for (py::ssize_t row = 0; row < rows.shape(0); ++row) {
    Meteor::Statistics statistics;
    std::copy_n(rows.data(row), statistics.size(), statistics.begin());
    scores.push_back(Meteor::score(statistics));
  }
  return to_array(scores);
}

}  // namespace

void bind_meteor(py::module_& parent) {
  using namespace py::literals;
  py::module_ module = parent.def_submodule("meteor");
  module.attr("INDEX_VERSION") = meteor::kIndexVersion;
  py::register_exception<meteor::InvalidIndexError>(module, "InvalidIndexError");
  py::register_exception<meteor::CaptionTooLongError>(module, "CaptionTooLongError");

  module.def("build_index", &build_index, "function_words"_a, "prefixes"_a, "synsets"_a,
             "exceptions"_a, "read_paraphrases"_a, "source_hash"_a);
  // noconvert: keep_alive would keep the original array alive, not a converted copy of it.
  py::class_<MeteorIndex>(module, "Index")
      .def(py::init(&open_index), "file"_a.noconvert(), "source_hash"_a, "thread_count"_a,
           py::keep_alive<1, 2>());
  py::class_<Meteor>(module, "NativeMeteor")
      .def(py::init([](const References& references, const MeteorIndex& index,
                       std::size_t thread_count) {
             return call_without_gil(
                 [&] { return std::make_unique<Meteor>(references, index, thread_count); });
           }),
           "references"_a, "index"_a, "thread_count"_a, py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>())
      .def(
          "compute_statistics",
          [](const Meteor& meteor, const StringArray& predictions, std::size_t thread_count) {
            return to_array(call_without_gil(
                [&] { return meteor.compute_statistics(predictions, thread_count); }));
          },
          "predictions"_a, "thread_count"_a);
  module.def("score", &compute_scores, "statistics"_a);
  module.def("normalize", &normalize, "index"_a, "caption"_a);
  module.def("stem", &meteor::stem, "word"_a);
}

}  // namespace cc12m
