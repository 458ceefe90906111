#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/kernels/layout.h"
#include "common/model/groups.h"

// Single weights out of the packed layouts: plain and slow.
namespace hearth {

// Element `index` of a row of floats.
float float_at(WeightType type, const std::byte* row, size_t index);

CodedGroup row_group(const RowMatrix& matrix, size_t row, size_t group);
void decode_row(const RowMatrix& matrix, size_t row, std::span<float> values);

// Of a matrix that does not take floats: one column of a group, with its codes at the places of
// DownMatrix::members().
CodedGroup down_group(const DownMatrix& matrix, size_t group, size_t column);

// Of a matrix that does.
float down_float(const DownMatrix& matrix, size_t neuron, size_t column);

// Of any matrix. `group` is the neuron's.
float down_weight(const DownMatrix& matrix, size_t group, size_t neuron, size_t column);

}  // namespace hearth
