// The extension module cc12m.metrics._scorer. Its Python callers validate user input and produce
// the user-facing error messages.
#include <pybind11/pybind11.h>

namespace cc12m {

void bind_captions(pybind11::module_& module);
void bind_meteor(pybind11::module_& module);
void bind_ngram_metrics(pybind11::module_& module);

}  // namespace cc12m

PYBIND11_MODULE(_scorer, module) {
  cc12m::bind_captions(module);
  cc12m::bind_ngram_metrics(module);
  cc12m::bind_meteor(module);
}
