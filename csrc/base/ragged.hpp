// Arrays whose rows have different lengths and share one allocation.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace cc12m {

// A read-only view of contiguous values, like C++20's std::span.
template <class T>
class Span {
 public:
  Span(const T* data, std::size_t size) : data_(data), size_(size) {}
  Span(const std::vector<T>& values) : Span(values.data(), values.size()) {}

  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  std::size_t size() const { return size_; }
  const T& operator[](std::size_t i) const { return data_[i]; }

 private:
  const T* data_;
  std::size_t size_;
};

// `Row` is the view type that operator[] returns and push_back accepts.
template <class T, class Row = Span<T>>
class RaggedArray {
 public:
  std::size_t size() const { return offsets_.size() - 1; }
  std::size_t value_count() const { return values_.size(); }

  Row operator[](std::size_t row) const {
    return Row(values_.data() + offsets_[row], offsets_[row + 1] - offsets_[row]);
  }

  void push_back(Row row) {
    values_.insert(values_.end(), row.begin(), row.end());
    offsets_.push_back(values_.size());
  }

  void reserve(std::size_t row_count, std::size_t total_values) {
    offsets_.reserve(row_count + 1);
    values_.reserve(total_values);
  }

  static RaggedArray concatenate(const std::vector<RaggedArray>& parts) {
    std::size_t row_count = 0, total_values = 0;
    for (const RaggedArray& part : parts) {
      row_count += part.size();
      total_values += part.value_count();
    }
    RaggedArray result;
    result.reserve(row_count, total_values);
    for (const RaggedArray& part : parts) {
      for (std::size_t row = 0; row < part.size(); ++row) result.push_back(part[row]);
    }
    return result;
  }

 private:
  std::vector<T> values_;
  std::vector<std::size_t> offsets_{0};
};

// An array of UTF-8 strings. Lone surrogates are allowed, encoded in three bytes each.
using StringArray = RaggedArray<char, std::string_view>;

}  // namespace cc12m
