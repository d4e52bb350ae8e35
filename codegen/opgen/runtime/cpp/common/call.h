// One call of an op, as the generated rules and kernel adapters see it.
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "marshal.h"
#include "numbers.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

struct Definition;
class Call;

using Step = void (*)(Call&);

// How a tensor lies in memory. The default is contiguous.
struct Arrangement {
  std::vector<int64_t> order = {};  // of the dims, outermost first
  bool is_rows = false;             // whether only the innermost stride is fixed
  int64_t alignment = 0;            // in bytes, of each innermost run
};

// The place of a value in the schema: arguments first, then returns, then scratch.
struct Place {
  int index;
};
using Places = std::initializer_list<Place>;

// `T` is what the value is in an expression.
template <class T>
struct Arg : Place {
  constexpr explicit Arg(int index) : Place{index} {}
};

// What the rules bind. Dims and dtypes share one numbering; groups have their own.
struct Dim {
  int index;
  const char* name;
};
struct DType {
  int index;
  const char* name;
};
struct Group {
  int index;
  const char* name;
};

struct Axis {
  enum Kind { kAny, kBatch, kDim, kAffine, kGroup, kSize, kSizes, kDynamic, kBounded };

  explicit Axis(Kind kind, Size size = 0) : kind(kind), size(std::move(size)) {}
  Axis(Dim dim) : kind(kDim), index(dim.index), name(dim.name) {}
  Axis(Group group) : kind(kGroup), index(group.index), name(group.name) {}
  Axis(int64_t size) : kind(kSize), size(size) {}
  Axis(Size size) : kind(kSize), size(std::move(size)) {}
  Axis(const Sizes& sizes) : kind(kSizes), sizes(&sizes) {}

  Kind kind;
  int index = 0;
  const char* name = nullptr;
  Size size = 0;
  const Sizes* sizes = nullptr;
  int scale = 1;  // of a kAffine, whose `size` is its offset
};

inline Axis affine(Dim dim, int scale, int offset) {
  Axis axis(dim);
  axis.kind = Axis::kAffine;
  axis.scale = scale;
  axis.size = offset;
  return axis;
}

inline Axis any() {
  return Axis(Axis::kAny);
}
inline Axis batch() {
  return Axis(Axis::kBatch);
}
inline Axis dynamic() {
  return Axis(Axis::kDynamic);
}
inline Axis dynamic(Size bound) {
  return Axis(Axis::kBounded, std::move(bound));
}

// `T[N, 4]`. It points into the expression that made it, so it is only ever an argument.
struct Form {
  DType variable;
  ScalarType dtype;
  std::initializer_list<Axis> axes;
};

inline Form form(DType variable, std::initializer_list<Axis> axes) {
  return {variable, ScalarType::Undefined, axes};
}
inline Form form(ScalarType dtype, std::initializer_list<Axis> axes) {
  return {{-1, nullptr}, dtype, axes};
}

// Something whose value a failed condition shows.
struct Mention {
  enum Kind { kValue, kDim, kDType, kGroup, kNumber };

  Mention(const char* name, int number) : kind(kNumber), index(number), name(name) {}
  Mention(Place place) : kind(kValue), index(place.index) {}
  Mention(Dim dim) : kind(kDim), index(dim.index), name(dim.name) {}
  Mention(DType dtype) : kind(kDType), index(dtype.index), name(dtype.name) {}
  Mention(Group group) : kind(kGroup), index(group.index), name(group.name) {}

  Kind kind;
  int index;
  const char* name = nullptr;
};

// All that is known of a tensor, short of its values.
struct Metadata {
  Sizes shape;
  Sizes strides;
  Size numel;
  Truth is_contiguous;
  ScalarType dtype;
  Device device;
};

Metadata metadata(const Tensor& tensor);

// By place: what a formula reads of the tensors whose values are not saved.
using SavedShapes = std::vector<std::optional<Metadata>>;

struct Bindings {
  struct Single {
    Integer value = 0;
    int source = -1;  // the argument that bound it
  };

  Small<Single, 8> singles;
  Small<std::optional<Sizes>, 1> groups;
  Sizes batch;
};

class Call {
 public:
  Call(const Definition& op, Value* arguments);

  // Values in expressions. Each raises if there is none.
  bool has(Place place) const;
  const Value& value(Place place) const;
  const Tensor& operator[](Arg<Tensor> arg) const;
  Size operator[](Arg<Size> arg) const;
  Sizes operator[](Arg<Sizes> arg) const;
  template <class T>
  T operator[](Arg<T> arg) const {
    return Reader<T>::read(present(arg));
  }
  Size operator[](Dim dim) const;
  ScalarType operator[](DType dtype) const;
  const Sizes& operator[](Group group) const;
  Size length(Place list) const;
  const Value& item(Place list, const Size& index) const;
  Metadata metadata(Place tensor) const;
  Size wrap_axis(const Size& axis, const Size& rank) const;
  Sizes wrap_axis(const Sizes& axes, const Size& rank) const;

  // During each run of `step` the lists stand for one item, and `variables` start out unbound.
  void for_each_item(Places inputs, std::initializer_list<Mention> variables, Places results,
                     Step step);

  // The rules of inputs. They run again after `require` if any has a computed dim.
  void match(Place place, std::initializer_list<Form> forms);  // with none, it must be None
  template <class Compute>
  Axis later(const Compute& compute) const {
    return conditions_hold_ ? Axis(compute()) : any();
  }

  void require(const Truth& condition, const char* text, std::initializer_list<Mention> mentions,
               const char* why = "") const;

  // A kernel's conditions. Unless `reason` is null, it is told of one that fails.
  bool is_among(DType variable, std::initializer_list<ScalarType> dtypes) const;
  bool meets(std::string* reason, const Truth& condition, const char* text,
             std::initializer_list<Mention> mentions, const char* why = "") const;

  // The rules of results.
  void plan(Place result, const Form& form, const Arrangement& arrangement = {});
  void plan_like(Place result, Place source, ScalarType dtype = ScalarType::Undefined);
  void fill(Place result, const Real& value);
  void fill(Place result, Place original);
  void plan_none(Place result);
  void plan_count(Place result, const Axis& length);

  // To and from a kernel.
  template <class T>
  T get(Place place) const {
    return Reader<T>::read(value(place));
  }
  template <class T>
  void set(Place result, T&& given) {
    slot(result.index) = to_value(std::forward<T>(given));
  }
  // For a buffer of `out=`, which a kernel may have replaced with a tensor of its own.
  void write_back(Place buffer, const Value& filled);
  // For results that are optional arguments. A kernel that is always given those may return void.
  template <class Kernel>
  void set_if_returned(std::initializer_list<Place> results, const Kernel& kernel) {
    const Place* result = results.begin();
    if constexpr (std::is_void_v<decltype(kernel())>) {
      kernel();
    } else if constexpr (requires { std::tuple_size<decltype(kernel())>::value; }) {
      std::apply([&](const auto&... returned) { (set(*result++, returned), ...); }, kernel());
    } else {
      set(*result, kernel());
    }
  }

  // What every kernel is wrapped in.
  void bind();
  void check();
  void prepare();
  void finish();

  const Definition& op() const { return op_; }
  const Device& device() const { return device_; }
  const Bindings& bindings() const { return bindings_; }
  Small<Value, 2>& results() { return results_; }

 protected:
  Value& slot(int index);
  const Value& present(Place place) const;

  const Definition& op_;
  Bindings bindings_;
  const SavedShapes* saved_shapes_ = nullptr;

 private:
  struct Broadcast {
    int index;
    size_t item;
    size_t core_rank;  // of the dims after `...`, which broadcasting leaves alone
  };

  struct Plan {
    enum Kind { kUnknown, kNone, kFresh, kLike, kItems, kCount } kind = kUnknown;
    std::optional<Real> fill;
    int original = -1;        // the argument that it starts as a copy of
    bool keeps_gaps = false;  // whether it has None where the list that it is like has
    int source = 0;
    ScalarType dtype = ScalarType::Undefined;
    Sizes shape;
    uint64_t dynamic_dims = 0;  // for these bits, `shape` holds the bound
    Arrangement arrangement;
    std::vector<Plan> items;

    ScalarType dtype_like(const Tensor& tensor) const {
      return dtype == ScalarType::Undefined ? tensor.scalar_type() : dtype;
    }
  };

  Plan& plan_of(Place result);
  std::string fit(int index, size_t item, const Tensor& tensor, const Form& form, bool is_trial);
  std::string fit_dtype(int index, ScalarType dtype, const Form& form);
  std::string fit_dim(int index, size_t dim, const Integer& size, const Axis& axis, bool is_trial);
  std::string fit_affine(int index, const Integer& size, const Axis& axis, bool is_trial);
  std::string fit_batch(int index, size_t item, Span<Integer> dims, size_t core_rank);
  [[noreturn]] void refuse(int index, size_t item, const Value& given,
                           const std::string& why) const;
  std::string requirement(const char* text, std::initializer_list<Mention> mentions,
                          const char* why) const;
  void check_overlap() const;
  void check_copies_are_apart() const;
  void check_arguments();
  void broadcast_inputs();
  void lay_out(int index);
  Value allocate_result(const Plan& plan) const;
  Tensor conform(int index, Tensor tensor, const Plan& plan, const Tensor* source) const;
  void conform_result(int index);
  void check_bound(int index) const;
  bool keeps_strides(int source) const;

  Value* arguments_;
  Small<Value, 2> results_;
  std::vector<Value> scratch_;
  Small<Plan, 2> plans_;  // of the results, then of scratch
  Small<Broadcast, 4> broadcasts_;
  std::vector<std::pair<int, Value>> originals_;  // of mutated arguments that were copied
  Device device_;
  std::optional<size_t> item_;  // that each list stands for, in `for_each_item`
  bool conditions_hold_ = false;
  bool batches_differ_ = false;
};

}  // namespace opgen
OPGEN_END_HIDDEN
