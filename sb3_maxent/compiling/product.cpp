// The matrix product that compiled graphs call, for float32 matrices of the sizes that RL's networks have.
//
// The result is computed in tiles that stay in the vector registers. The columns of `right` that a tile needs are first copied
// into a contiguous panel, which all tiles of those columns then share. PyTorch's vector class picks the CPU's instructions.

#include <ATen/cpu/vec/vec.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <algorithm>

namespace {

using Vector = at::vec::Vectorized<float>;
constexpr int64_t LANES = Vector::size();
// A tile takes ROWS · VECTORS registers, of 16 with AVX2 and of 32 with AVX-512.
constexpr int ROWS = 6, VECTORS = LANES == 8 ? 2 : 4;
constexpr int64_t PANEL_COLUMNS = VECTORS * LANES, PANEL_ROWS = 256;
// Below this many multiplications, waking a second thread takes longer than it saves.
constexpr int64_t LARGEST_SERIAL_PRODUCT = 1 << 21;

struct Matrix {
  float* data;
  int64_t rows, columns, row_stride, column_stride;

  // At most `height` rows and `width` columns, from this corner.
  Matrix block(int64_t row, int64_t column, int64_t height, int64_t width) const {
    float* corner = data + row * row_stride + column * column_stride;
    return {corner, std::min(height, rows - row), std::min(width, columns - column), row_stride, column_stride};
  }
};

Matrix as_matrix(AtenTensorHandle tensor) {
  void* data;
  int64_t *sizes, *strides;
  aoti_torch_get_data_ptr(tensor, &data);
  aoti_torch_get_sizes(tensor, &sizes);
  aoti_torch_get_strides(tensor, &strides);
  return {static_cast<float*>(data), sizes[0], sizes[1], strides[0], strides[1]};
}

// Copy `right`, whose rows or columns are contiguous, into rows of V vectors. Zeros fill what it leaves.
template <int V>
void pack(Matrix right, float* panel) {
  if (right.columns < V * LANES) std::fill_n(panel, right.rows * V * LANES, 0.0f);
  if (right.column_stride != 1) {
    at::vec::transpose_mxn<float>(right.data, right.column_stride, panel, V * LANES, right.columns, right.rows);
    return;
  }
  for (int64_t row = 0; row < right.rows; row++)
    for (int64_t column = 0; column < V * LANES; column += LANES) {
      int64_t count = std::min(LANES, right.columns - column);
      Vector::loadu(right.data + row * right.row_stride + column, count).store(panel + row * V * LANES + column);
    }
}

// tile = left @ panel, or tile += that. In a tile of fewer than ROWS rows, the last one stands in for those that are missing.
template <int V>
void multiply_tile(Matrix left, const float* panel, Matrix tile, bool adds) {
  const float* factors[ROWS];
  Vector sums[ROWS][V];
#pragma GCC unroll 8
  for (int64_t row = 0; row < ROWS; row++) {
    factors[row] = left.data + std::min(row, left.rows - 1) * left.row_stride;
#pragma GCC unroll 8
    for (int v = 0; v < V; v++) sums[row][v] = Vector(0.0f);
  }
  for (int64_t k = 0; k < left.columns; k++)
#pragma GCC unroll 8
    for (int row = 0; row < ROWS; row++) {
      Vector factor(factors[row][k * left.column_stride]);
#pragma GCC unroll 8
      for (int v = 0; v < V; v++)
        sums[row][v] = at::vec::fmadd(factor, Vector::loadu(panel + (k * V + v) * LANES), sums[row][v]);
    }
#pragma GCC unroll 8
  for (int row = 0; row < ROWS; row++)
#pragma GCC unroll 8
    for (int v = 0; v < V; v++) {
      float* target = tile.data + row * tile.row_stride + v * LANES;
      int64_t count = v < V - 1 ? LANES : tile.columns - v * LANES;
      if (row < tile.rows) (adds ? sums[row][v] + Vector::loadu(target, count) : sums[row][v]).store(target, count);
    }
}

// result = left @ right, where `right` has at most V vectors of columns.
template <int V = VECTORS>
void multiply_columns(Matrix left, Matrix right, Matrix result) {
  if constexpr (V > 1)
    if (right.columns <= (V - 1) * LANES) return multiply_columns<V - 1>(left, right, result);
  alignas(64) float panel[PANEL_ROWS * V * LANES];
  for (int64_t k = 0; k < right.rows; k += PANEL_ROWS) {
    pack<V>(right.block(k, 0, PANEL_ROWS, right.columns), panel);
    for (int64_t row = 0; row < left.rows; row += ROWS)
      multiply_tile<V>(left.block(row, k, ROWS, PANEL_ROWS), panel, result.block(row, 0, ROWS, result.columns), k > 0);
  }
}

}  // namespace

extern "C" AOTITorchError aoti_torch_cpu_small_product(AtenTensorHandle a, AtenTensorHandle b, AtenTensorHandle* out) {
  Matrix left = as_matrix(a), right = as_matrix(b);
  int64_t sizes[] = {left.rows, right.columns}, strides[] = {right.columns, 1};
  int32_t dtype = aoti_torch_dtype_float32(), device = aoti_torch_device_type_cpu();
  if (auto error = aoti_torch_empty_strided(2, sizes, strides, dtype, device, 0, out)) return error;
  Matrix result = as_matrix(*out);
#pragma omp parallel for if (left.rows * left.columns * right.columns > LARGEST_SERIAL_PRODUCT)
  for (int64_t start = 0; start < right.columns; start += PANEL_COLUMNS)
    multiply_columns(left, right.block(0, start, right.rows, PANEL_COLUMNS), result.block(0, start, left.rows, PANEL_COLUMNS));
  return AOTI_TORCH_SUCCESS;
}
