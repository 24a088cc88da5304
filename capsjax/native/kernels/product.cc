// Cuts a matrix product into blocks that fill the registers.
#include "product.h"

namespace capsjax {
namespace {

constexpr int kRows = 6;

template <int Rows, int Vectors>
CAPSJAX_INLINE void multiply_block(const Product& product, const float* const (&rows)[Rows],
                                   Index row, Index column) {
  Block<Rows, Vectors> block;
  const float* b = product.b.data + column;
  const Index b_step = product.b.step, *k = product.a.depths, *const end = k + product.depth;
  const auto step = [&]() CAPSJAX_INLINED {
    block.add_step([&](int r) { return rows[r][*k]; }, b);
    ++k, b += b_step;
  };
  if (product.depth % 2) step();
  while (k < end) step(), step();
  float* const c = product.c.data + column;
  const Index* const c_rows = product.c.rows + row;
  const auto write = [&](auto adds) CAPSJAX_INLINED {
    CAPSJAX_UNROLL for (int r = 0; r < Rows; ++r) {
      float* at = c + c_rows[r];
      CAPSJAX_UNROLL for (int v = 0; v < Vectors; ++v, at += kLanes) {
        store(at, adds ? load(at) + block.sums[r][v] : block.sums[r][v]);
      }
    }
  };
  product.c.write == Write::kAdd ? write(std::true_type()) : write(std::false_type());
}

template <int Rows, int Vectors = (Rows <= 3 ? 4 : kBlockVectors)>
CAPSJAX_INLINE void multiply_from(const Product& product, const float* const (&rows)[Rows],
                                  Index row, Index column) {
  for (; column + Vectors * kLanes <= product.columns; column += Vectors * kLanes) {
    multiply_block<Rows, Vectors>(product, rows, row, column);
  }
  if constexpr (Vectors > 1) multiply_from<Rows, Vectors / 2>(product, rows, row, column);
}

template <int Rows>
void multiply_rows(const Product& product, Index row) {
  const float* rows[Rows];
  CAPSJAX_UNROLL for (int r = 0; r < Rows; ++r) rows[r] = product.a.data + product.a.rows[row + r];
  multiply_from<Rows>(product, rows, row, 0);
}

}  // namespace

void multiply(const Product& product, Fetcher* near, Fetcher* far) {
  static constexpr void (*kByRows[kRows])(const Product&, Index) = {
      multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
      multiply_rows<4>, multiply_rows<5>, multiply_rows<6>};
  // The blocks are of nearly one height, as a thin one would leave the multipliers idle.
  const Index blocks = divide_up(product.rows, kRows), height = product.rows / blocks;
  const Index lines = product.depth * product.columns / 64;  // that can arrive from afar in a block
  for (Index row = 0, taller = product.rows % blocks; row < product.rows; --taller) {
    const Index count = height + (taller > 0);
    if (near) near->fetch(lines * 2);
    if (far) far->fetch(std::min<Index>(lines, 32));
    kByRows[count - 1](product, row);
    row += count;
  }
}

}  // namespace capsjax
