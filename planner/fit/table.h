#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "common/base/thread_pool.h"
#include "common/kernels/layout.h"

namespace hearth {

// A matrix of floats, by row. A plain value.
struct Table {
  Table() = default;
  Table(size_t row_count, size_t column_count)
      : rows(row_count), columns(column_count), values(row_count * column_count) {}

  std::span<float> row(size_t i) { return std::span(values).subspan(i * columns, columns); }
  std::span<const float> row(size_t i) const {
    return std::span(values).subspan(i * columns, columns);
  }

  Table transposed() const;
  Table some_rows(size_t first, size_t count) const;
  Table some_columns(size_t first, size_t count) const;

  // At most this many rows, evenly spaced.
  Table thinned(size_t max_rows) const;

  size_t rows = 0;
  size_t columns = 0;
  std::vector<float> values;
};

// left · rightᵀ, on the inference kernels: they use this CPU's vector instructions, which a library
// built for every x86-64 cannot. The shared side is a multiple of 32.
Table row_products(const Table& left, const RowMatrix& right, ThreadPool& pool);
Table row_products(const Table& left, const Table& right, ThreadPool& pool);

// Multiply-adds per second of that.
double measure_product_rate(ThreadPool& pool);

}  // namespace hearth
