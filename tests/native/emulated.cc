// Serves calls of the kernels on its standard streams, so that an emulator can run them without
// XLA. emulated.py has the format.
#include <cstdio>
#include <map>
#include <thread>

#include "call.h"

using namespace capsjax;

template <typename T>
std::vector<T> receive() {
  Index count = 0;
  if (std::fread(&count, sizeof count, 1, stdin) != 1) std::exit(0);
  std::vector<T> values(count);
  if (std::fread(values.data(), sizeof(T), count, stdin) != values.size()) std::exit(1);
  return values;
}

std::string receive_text() {
  const std::vector<char> letters = receive<char>();
  return {letters.begin(), letters.end()};
}

struct Received final : Call {
  struct Buffer {
    Shape shape;
    std::vector<float> values;

    Array array(const Shape& expected) const {
      if (values.empty()) return {nullptr, Shape(expected.size())};
      return {const_cast<float*>(values.data()), shape};
    }
  };

  Received() {
    const Shape counts = receive<Index>();
    for (Index k = 0; k < counts[0]; ++k) inputs.push_back({receive<Index>(), receive<float>()});
    for (Index k = 0; k < counts[1]; ++k) outputs.push_back({receive<Index>(), receive<float>()});
    for (Index k = 0; k < counts[2]; ++k) {
      const std::string name = receive_text();
      options[name] = receive<Index>();
    }
  }

  Array input(int k, const Shape& shape) const override { return inputs.at(k).array(shape); }
  Array output(int k, const Shape& shape) const override { return outputs.at(k).array(shape); }
  Array optional_input(int k, const Shape& shape) const override { return input(k, shape); }
  Array optional_output(int k, const Shape& shape) const override { return output(k, shape); }
  Index option(const char* name, Index, Index) const override { return options.at(name).at(0); }
  Shape list(const char* name) const override { return options.at(name); }
  Team& team() override { return two; }

  std::vector<Buffer> inputs, outputs;
  std::map<std::string, Shape> options;
  Team two{2, [](std::function<void()> work) { std::thread(work).detach(); }};
};

int main() {
  for (;; std::fflush(stdout)) {
    const std::string kernel = receive_text();
    Received call;
    run_kernel(kernel, call);
    for (const auto& [_, values] : call.outputs) {
      std::fwrite(values.data(), sizeof(float), values.size(), stdout);
    }
  }
}
