// The one handler that XLA calls. Its attribute `kernel` names the kernel to run.
#include <string_view>

#include "call.h"
#include "xla/ffi/api/ffi.h"

namespace capsjax {
namespace {

namespace ffi = xla::ffi;

std::string text_of(const Shape& shape) {
  std::string text;
  for (Index length : shape) {
    text += (text.empty() ? "" : ", ") + (length == kAny ? "any" : std::to_string(length));
  }
  return "[" + text + "]";
}

template <typename T>
T found(ffi::ErrorOr<T> value, const std::string& name) {
  if (!value.has_value()) throw std::invalid_argument(name + " is missing, or of another type");
  return value.value();
}

Array checked(ffi::AnyBuffer buffer, const std::string& name, const Shape& expected,
              bool is_optional) {
  if (buffer.element_type() != ffi::F32) throw std::invalid_argument(name + " must be float32");
  if (is_optional && buffer.element_count() == 0) return {nullptr, Shape(expected.size())};
  const Shape shape(buffer.dimensions().begin(), buffer.dimensions().end());
  const auto fits = [](Index length, Index wanted) {
    return length > 0 && (wanted == kAny || length == wanted);
  };
  if (!std::equal(shape.begin(), shape.end(), expected.begin(), expected.end(), fits)) {
    throw std::invalid_argument(name + " must be " + text_of(expected) + ", not " + text_of(shape));
  }
  return {static_cast<float*>(buffer.untyped_data()), shape};
}

class XlaCall final : public Call {
 public:
  XlaCall(ffi::RemainingArgs inputs, ffi::RemainingRets outputs, ffi::Dictionary options,
          ffi::ThreadPool& pool)
      : inputs_(inputs),
        outputs_(outputs),
        options_(options),
        team_(pool.num_threads(),
              [&pool](std::function<void()> work) { pool.Schedule(std::move(work)); }) {}

  Array input(int position, const Shape& expected) const override {
    return input(position, expected, false);
  }
  Array optional_input(int position, const Shape& expected) const override {
    return input(position, expected, true);
  }
  Array output(int position, const Shape& expected) const override {
    return output(position, expected, false);
  }
  Array optional_output(int position, const Shape& expected) const override {
    return output(position, expected, true);
  }

  Index option(const char* name, Index least, Index most) const override {
    const Index value = found(options_.get<Index>(name), name);
    if (value >= least && value <= most) return value;
    throw std::invalid_argument(name + (" is out of range: " + std::to_string(value)));
  }

  std::vector<Index> list(const char* name) const override {
    const auto values = found(options_.get<ffi::Span<const Index>>(name), name);
    return {values.begin(), values.end()};
  }

  Team& team() override { return team_; }

 private:
  Array input(int position, const Shape& expected, bool is_optional) const {
    const std::string name = "input " + std::to_string(position);
    return checked(found(inputs_.get<ffi::AnyBuffer>(position), name), name, expected, is_optional);
  }
  Array output(int position, const Shape& expected, bool is_optional) const {
    const std::string name = "output " + std::to_string(position);
    auto buffer = found(outputs_.get<ffi::AnyBuffer>(position), name);
    return checked(*buffer, name, expected, is_optional);
  }

  ffi::RemainingArgs inputs_;
  ffi::RemainingRets outputs_;
  ffi::Dictionary options_;
  Team team_;
};

ffi::Error run(ffi::RemainingArgs inputs, ffi::RemainingRets outputs, ffi::Dictionary options,
               ffi::ThreadPool pool) {
  std::string name = "kernel";
  try {
    name = found(options.get<std::string_view>("kernel"), name);
    XlaCall call(inputs, outputs, options, pool);
    run_kernel(name, call);
    return ffi::Error::Success();
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "capsjax's " + name + " is out of memory"};
  } catch (const std::exception& error) {
    return ffi::Error::InvalidArgument("capsjax's " + name + ": " + error.what());
  }
}

}  // namespace
}  // namespace capsjax

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    capsjax_handler, capsjax::run,
    xla::ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs().Ctx<xla::ffi::ThreadPool>());

// The floats in the widest vectors that this processor and its operating system can use.
extern "C" int capsjax_widest_lanes() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return __builtin_cpu_supports("avx512f") ? 16 : 8;
  }
#endif
  return 4;
}

#pragma GCC visibility pop
