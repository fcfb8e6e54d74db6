// Bindings for BLEU, ROUGE-L, CIDEr-D and its document frequencies, and the bootstrap.
#include <memory>
#include <utility>

#include "bindings/conversions.hpp"
#include "metrics/bleu.hpp"
#include "metrics/bootstrap.hpp"
#include "metrics/cider.hpp"
#include "metrics/rouge.hpp"

namespace cc12m {
namespace {

using namespace py::literals;

template <std::size_t kCount>
using Arrays = std::array<Array<std::uint32_t>, kCount>;

// `begins`, `rests` and `counts` are the array names in stored files. `begins` holds each level's
// word_offsets, and `rests` its suffix_ids.
DocumentFrequencies from_arrays(std::size_t image_count, const py::list& words,
                                const Arrays<kMaxOrder - 1>& begins,
                                const Arrays<kMaxOrder - 1>& rests,
                                const Arrays<kMaxOrder>& counts) {
  NgramTable::Levels levels;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    levels[i] = {to_vector(begins[i]), to_vector(rests[i])};
  }
  DocumentFrequencies::Counts frequencies;
  for (std::size_t i = 0; i < kMaxOrder; ++i) frequencies[i] = to_vector(counts[i]);
  return {std::make_shared<const NgramTable>(to_string_array(words), std::move(levels)),
          std::move(frequencies), image_count};
}

py::tuple to_arrays(const DocumentFrequencies& frequencies) {
  py::list begins, rests, counts;
  for (const NgramTable::Level& level : frequencies.table().levels()) {
    begins.append(to_array(level.word_offsets));
    rests.append(to_array(level.suffix_ids));
  }
  for (const auto& level : frequencies.counts()) counts.append(to_array(level));
  return py::make_tuple(to_list(frequencies.table().words()), begins, rests, counts);
}

py::array_t<double> score_cider(const Cider& cider, const StringArray& predictions,
                                const Array<std::size_t>& image_indices, std::size_t thread_count) {
  const std::vector<std::size_t> indices = to_vector(image_indices);
  return to_array(
      call_without_gil([&] { return cider.score(predictions, indices, thread_count); }));
}

py::array_t<double> draw_counts(Resampler& resampler, std::size_t resample_count) {
  py::array_t<double> counts({resample_count, std::size_t{resampler.image_count()}});
  for (py::ssize_t row = 0; row < counts.shape(0); ++row) {
    resampler.draw_counts(counts.mutable_data(row));
  }
  return counts;
}

template <auto kMetric>
py::array_t<double> run_metric(const References& references, const StringArray& predictions,
                               std::size_t thread_count) {
  return to_array(call_without_gil([&] { return kMetric(references, predictions, thread_count); }));
}

}  // namespace

void bind_ngram_metrics(py::module_& module) {
  module.def("compute_bleu_statistics", &run_metric<compute_bleu_statistics>, "references"_a,
             "predictions"_a, "thread_count"_a);
  module.def("compute_rouge_l", &run_metric<compute_rouge_l>, "references"_a, "predictions"_a,
             "thread_count"_a);

  py::class_<DocumentFrequencies>(module, "NativeFrequencies")
      .def(py::init([](const References& references) {
             return call_without_gil([&] { return DocumentFrequencies(references); });
           }),
           "references"_a)
      .def_static("from_arrays", &from_arrays, "image_count"_a, "words"_a, "begins"_a, "rests"_a,
                  "counts"_a)
      .def("to_arrays", &to_arrays)
      .def("compute_fingerprint", &DocumentFrequencies::compute_fingerprint,
           py::call_guard<py::gil_scoped_release>())
      .def_property_readonly("image_count", &DocumentFrequencies::image_count);

  py::class_<Cider>(module, "NativeCider")
      .def(py::init([](const References& references, const DocumentFrequencies& frequencies,
                       double sigma, std::size_t thread_count) {
             return call_without_gil(
                 [&] { return Cider(references, frequencies, sigma, thread_count); });
           }),
           "references"_a, "frequencies"_a, "sigma"_a, "thread_count"_a, py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>())
      .def("score", &score_cider, "predictions"_a, "image_indices"_a, "thread_count"_a);

  py::class_<Resampler>(module, "Resampler")
      .def(py::init<std::uint32_t>(), "image_count"_a)
      .def("draw_counts", &draw_counts, "resample_count"_a);
}

}  // namespace cc12m
