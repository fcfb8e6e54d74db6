// Conversions between Python objects and the scorer's C++ types.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

#include "base/ragged.hpp"

namespace cc12m {

namespace py = pybind11;

// The codec error handler for lone surrogates, which a str may contain and strict UTF-8 rejects.
inline constexpr const char* kKeepSurrogates = "surrogatepass";

// Returns the number of code points. py::len is avoided because it would call a subclass's __len__.
inline std::size_t get_string_length(py::handle string) {
  return static_cast<std::size_t>(PyUnicode_GetLength(string.ptr()));
}

// Copies `strings` as UTF-8, because another thread may modify the list once the GIL is released.
inline StringArray to_string_array(const py::list& strings) {
  std::size_t character_count = 0;
  for (const py::handle string : strings) {
    if (!PyUnicode_Check(string.ptr())) throw py::type_error("a caption must be a str");
    character_count += get_string_length(string);
  }
  StringArray texts;
  texts.reserve(strings.size(), character_count);
  for (const py::handle string : strings) {
    if (PyUnicode_IS_COMPACT_ASCII(string.ptr())) {
      texts.push_back(
          {static_cast<const char*>(PyUnicode_DATA(string.ptr())), get_string_length(string)});
      continue;
    }
    PyObject* encoded = PyUnicode_AsEncodedString(string.ptr(), "utf-8", kKeepSurrogates);
    if (encoded == nullptr) throw py::error_already_set();
    texts.push_back(std::string_view(py::reinterpret_steal<py::bytes>(encoded)));
  }
  return texts;
}

inline py::list to_list(const StringArray& texts) {
  py::list strings(texts.size());
  for (std::size_t row = 0; row < texts.size(); ++row) {
    const std::string_view text = texts[row];
    PyObject* string =
        PyUnicode_DecodeUTF8(text.data(), py::ssize_t_cast(text.size()), kKeepSurrogates);
    if (string == nullptr) throw py::error_already_set();
    strings[row] = py::reinterpret_steal<py::str>(string);
  }
  return strings;
}

// An array argument that pybind11 converts to a contiguous array of T if necessary.
template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

template <class T>
std::vector<T> to_vector(const Array<T>& values) {
  return {values.data(), values.data() + values.size()};
}

template <class T>
py::array_t<T> to_array(const std::vector<T>& values) {
  return py::array_t<T>(py::ssize_t_cast(values.size()), values.data());
}

template <class T, std::size_t kColumns>
py::array_t<T> to_array(const std::vector<std::array<T, kColumns>>& rows) {
  return py::array_t<T>({rows.size(), kColumns}, rows.empty() ? nullptr : rows.front().data());
}

template <class Work>
auto call_without_gil(Work work) {
  const py::gil_scoped_release release;
  return work();
}

}  // namespace cc12m
