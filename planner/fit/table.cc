#include "planner/fit/table.h"

#include <algorithm>

#include "common/base/clock.h"
#include "common/kernels/kernels.h"

namespace hearth {

Table Table::transposed() const {
  constexpr size_t kBand = 16;  // A cache line of the result.
  Table result(columns, rows);
  for (size_t first = 0; first < rows; first += kBand) {
    const size_t end = std::min(rows, first + kBand);
    for (size_t column = 0; column < columns; ++column) {
      for (size_t i = first; i < end; ++i)
        result.values[column * rows + i] = values[i * columns + column];
    }
  }
  return result;
}

Table Table::some_rows(size_t first, size_t count) const {
  Table result(count, columns);
  std::copy_n(values.data() + first * columns, result.values.size(), result.values.begin());
  return result;
}

Table Table::some_columns(size_t first, size_t count) const {
  Table result(rows, count);
  for (size_t i = 0; i < rows; ++i)
    std::ranges::copy(row(i).subspan(first, count), result.row(i).begin());
  return result;
}

Table Table::thinned(size_t max_rows) const {
  Table result(std::min(rows, max_rows), columns);
  for (size_t i = 0; i < result.rows; ++i)
    std::ranges::copy(row(i * rows / result.rows), result.row(i).begin());
  return result;
}

Table row_products(const Table& left, const RowMatrix& right, ThreadPool& pool) {
  constexpr size_t kBlockBytes = size_t{192} << 10;  // A block of `right` stays in L2.
  constexpr size_t kLeftRows = 96;
  const Kernels& kernels = select_kernels();
  InputQuantizer quantizer(kernels);
  const Inputs inputs = quantizer.prepare(left.values, left.columns, !is_float(right.type), pool);
  const size_t step = round_up(kBlockBytes / right.stride() + 1, 16);
  const size_t blocks = ceil_div(right.rows, step);
  Table result(left.rows, right.rows);
  pool.run(blocks * ceil_div(left.rows, kLeftRows), [&](size_t task, size_t /*slot*/) {
    const size_t first_right = task % blocks * step;
    const size_t first_left = task / blocks * kLeftRows;
    kernels.multiply(right, {first_right, std::min(step, right.rows - first_right)},
                     inputs.slice(first_left, std::min(kLeftRows, left.rows - first_left)),
                     &result.row(first_left)[first_right], right.rows);
  });
  return result;
}

Table row_products(const Table& left, const Table& right, ThreadPool& pool) {
  const auto* data = reinterpret_cast<const std::byte*>(right.values.data());
  return row_products(left, RowMatrix{data, WeightType::kF32, right.rows, right.columns}, pool);
}

double measure_product_rate(ThreadPool& pool) {
  const Table table(768, 1024);
  const Stopwatch watch;
  row_products(table, table, pool);
  return static_cast<double>(table.rows * table.values.size()) / watch.seconds();
}

}  // namespace hearth
