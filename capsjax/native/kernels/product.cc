// Cuts a matrix product into blocks that fill the registers.
#include "product.h"

namespace capsjax {
namespace {

// A block has 24 sums where there are 32 registers, and 12 where there are 16.
constexpr int kRows = 6;
#if CAPSJAX_LANES == 16 || defined(__aarch64__)
constexpr int kVectors = 4;
#else
constexpr int kVectors = 2;
#endif

// Walks through a range of memory, and asks for each place to be brought into the L2 cache.
struct Fetcher {
  Fetcher(const float* start, Index floats, Index calls)
      : at(reinterpret_cast<std::uintptr_t>(start)),
        step(std::min(divide_up(floats, calls), kFloatsInCacheLine) * sizeof(float)) {}

  CAPSJAX_INLINE void operator()() {
    __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
    at += step;
  }

  std::uintptr_t at, step;
};

struct TwoFetchers {
  Fetcher first, second;

  CAPSJAX_INLINE void operator()() { first(), second(); }
};

struct Product {
  Index columns, depth;
  Factor a;
  const float* b;
  Index b_step;
  float* c;
  Index c_step;
  Write write;
};

template <int Rows, int Vectors, bool Partial = false, typename Hook>
CAPSJAX_INLINE void multiply_block(const Product& product, Index column, Hook& hook) {
  Block<Rows, Vectors, Partial> block{product.columns - column};
  block.template add_product<Hook&>(product.depth, product.a, product.b + column, product.b_step,
                                    hook);
  if (product.write == Write::kAdd) block.add(product.c + column, product.c_step);
  block.write(product.c + column, product.c_step);
}

template <int Rows, int Vectors = kVectors, typename Hook>
CAPSJAX_INLINE void multiply_from(const Product& product, Index column, Hook& hook) {
  for (; column + Vectors * kLanes <= product.columns; column += Vectors * kLanes) {
    multiply_block<Rows, Vectors>(product, column, hook);
  }
  if constexpr (Vectors > 1) {
    multiply_from<Rows, Vectors / 2>(product, column, hook);
  } else if (column < product.columns) {
    multiply_block<Rows, 1, true>(product, column, hook);
  }
}

template <int Rows, typename Hook>
void multiply_rows(const Product& shared, Hook& shared_hook) {
  // Copies, which the stores to C cannot be taken to change.
  const Product product = shared;
  Hook hook = shared_hook;
  multiply_from<Rows>(product, 0, hook);
  shared_hook = hook;
}

template <typename Hook>
CAPSJAX_INLINE void multiply_all(Index rows, Product product, Hook hook) {
  static constexpr void (*kByRows[kRows])(const Product&, Hook&) = {
      multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
      multiply_rows<4>, multiply_rows<5>, multiply_rows<6>};
  while (rows) {
    // The last two blocks share what is left, as a thin one would leave the multipliers idle.
    const Index count = rows <= kRows ? rows : rows < 2 * kRows ? (rows + 1) / 2 : kRows;
    kByRows[count - 1](product, hook);
    rows -= count;
    if (rows) product.a = product.a.from(count), product.c += count * product.c_step;
  }
}

}  // namespace

void multiply(Index rows, Index columns, Index depth, Factor a, const float* b, Index b_step,
              float* c, Index c_step, Write write) {
  multiply_all(rows, {columns, depth, a, b, b_step, c, c_step, write}, Nothing());
}

void multiply(Index rows, Index columns, Index depth, Factor a, const float* b, Index b_step,
              float* c, Index c_step, Write write, Upcoming upcoming) {
  const Index blocks = divide_up(rows, kRows) * divide_up(columns, kVectors * kLanes);
  const Index calls = std::max<Index>(1, blocks * (depth / 4));
  const TwoFetchers fetchers{{upcoming.first, upcoming.first_size, calls},
                             {upcoming.second, upcoming.second_size, calls}};
  multiply_all(rows, {columns, depth, a, b, b_step, c, c_step, write}, fetchers);
}

}  // namespace capsjax
