// The checks on a call's arguments.
#include <algorithm>

#include "comparisons.h"
#include "definition.h"
#include "messages.h"
#include "values.h"

namespace opgen {

void Call::refuse(int index, size_t item, const Value& given, const std::string& why) const {
  std::string name =
      given.isList() ? op_.values[index].name : label(op_, index, arguments_[index], item);
  if (item_) name += "[" + std::to_string(*item_) + "]";
  fail(op_.name + ": " + name + " must be " + op_.values[index].rule + ", but got " + show(given) +
       (why.empty() ? "" : ": ") + why);
}

std::string Call::fit_dtype(int index, ScalarType dtype, const Form& form) {
  if (form.variable.index < 0) {
    return dtype == form.dtype ? "" : "the dtype must be " + name_of(form.dtype);
  }
  auto& single = bindings_.singles[form.variable.index];
  if (single.source >= 0) {
    const ScalarType bound = (*this)[form.variable];
    if (dtype == bound) return {};
    return std::string(form.variable.name) + " is " + name_of(bound) + " in " +
           op_.values[single.source].name;
  }
  const auto& allowed = op_.dtypes[form.variable.index];
  if (!allowed.empty() && std::find(allowed.begin(), allowed.end(), dtype) == allowed.end()) {
    std::string names;
    for (const ScalarType other : allowed) names += (names.empty() ? "" : ", ") + name_of(other);
    return std::string(form.variable.name) + " must be one of " + names;
  }
  single = {static_cast<int64_t>(dtype), index};
  return {};
}

std::string Call::fit_dim(int index, size_t dim, const Integer& size, const Axis& axis,
                          bool is_trial) {
  if (axis.kind == Axis::kSize && !agree(size, axis.size.value, is_trial)) {
    return "dim " + std::to_string(dim) + " must be " + show(axis.size.value);
  }
  if (axis.kind == Axis::kAffine) return fit_affine(index, size, axis, is_trial);
  if (axis.kind == Axis::kDim) {
    auto& single = bindings_.singles[axis.index];
    if (single.source < 0) {
      single = {size, index};
    } else if (!agree(size, single.value, is_trial)) {
      return std::string(axis.name) + " is " + show(single.value) + " in " +
             op_.values[single.source].name;
    }
  }
  return {};
}

std::string Call::fit_affine(int index, const Integer& size, const Axis& axis, bool is_trial) {
  auto& single = bindings_.singles[axis.index];
  if (single.source >= 0) {
    if (agree(size, (Size(single.value) * axis.scale + axis.size).value, is_trial)) return {};
    return std::string(axis.name) + " is " + show(single.value) + " in " +
           op_.values[single.source].name;
  }
  const Size rest = Size(size) - axis.size;
  if (!decide((rest >= 0).value, is_trial) || !agree(modulo(rest, axis.scale).value, 0, is_trial)) {
    return std::string("no ") + axis.name + " of 0 or more gives a dim of " + show(size);
  }
  single = {floor_divide(rest, axis.scale).value, index};
  return {};
}

std::string Call::fit_batch(int index, size_t item, Span<Integer> dims, size_t core_rank) {
  Sizes& batch = bindings_.batch;
  if (broadcasts_.empty()) {
    batch.assign(dims.begin(), dims.end());
  } else if (!are_known_equal(batch, dims)) {
    Sizes joined = batch;
    if (dims.size() > joined.size()) joined.insert(joined.begin(), dims.size() - joined.size(), 1);
    Integer* target = joined.data() + (joined.size() - dims.size());
    for (size_t i = 0; i < dims.size(); ++i) {
      if (is_known_one(target[i])) {
        target[i] = dims[i];
      } else if (!is_known_one(dims[i]) && !agree(dims[i], target[i], false)) {
        return "its batch dims don't broadcast with " + show(batch);
      }
    }
    batch = std::move(joined);
    batches_differ_ = true;
  }
  broadcasts_.push_back({index, item_.value_or(item), core_rank});
  return {};
}

// Returns what is wrong, or nothing.
std::string Call::fit(int index, size_t item, const Tensor& tensor, const Form& form,
                      bool is_trial) {
  const Span<Integer> shape = shape_of(tensor);
  size_t fixed = 0;
  bool is_open = false;
  for (const Axis& axis : form.axes) {
    const bool takes_rest = axis.kind == Axis::kBatch || axis.kind == Axis::kGroup;
    is_open |= takes_rest;
    fixed += takes_rest ? 0 : axis.kind == Axis::kSizes ? axis.sizes->size() : 1;
  }
  if (is_open ? shape.size() < fixed : shape.size() != fixed) {
    return std::string("it must have ") + (is_open ? "at least " : "") + std::to_string(fixed) +
           (fixed == 1 ? " dim" : " dims");
  }
  if (auto why = fit_dtype(index, tensor.scalar_type(), form); !why.empty()) return why;

  const size_t rest = shape.size() - fixed;
  size_t dim = 0;
  for (const Axis& axis : form.axes) {
    if (axis.kind == Axis::kBatch) {
      dim += rest;
    } else if (axis.kind == Axis::kGroup) {
      const Span<Integer> dims(shape.data() + dim, rest);
      auto& bound = bindings_.groups[axis.index];
      if (!bound) {
        bound.emplace(dims.begin(), dims.end());
      } else if (!std::equal(dims.begin(), dims.end(), bound->begin(), bound->end(),
                             [&](auto& a, auto& b) { return agree(a, b, is_trial); })) {
        return std::string(axis.name) + " is " + show(*bound);
      }
      dim += rest;
    } else if (axis.kind == Axis::kSizes) {
      for (const Integer& size : *axis.sizes) {
        if (auto why = fit_dim(index, dim, shape[dim], Size(size), is_trial); !why.empty()) {
          return why;
        }
        ++dim;
      }
    } else {
      if (auto why = fit_dim(index, dim, shape[dim], axis, is_trial); !why.empty()) return why;
      ++dim;
    }
  }
  const bool broadcasts = form.axes.size() > 0 && form.axes.begin()->kind == Axis::kBatch;
  return broadcasts ? fit_batch(index, item, Span<Integer>(shape.data(), rest), fixed) : "";
}

void Call::match(Place place, std::initializer_list<Form> forms) {
  if (has(place) != (forms.size() > 0)) {
    refuse(place.index, 0, value(place), has(place) ? "it must be None" : "");
  }
  for_each_tensor(value(place), [&](const Tensor& tensor, size_t item) {
    if (forms.size() == 1) {
      const std::string why = fit(place.index, item, tensor, *forms.begin(), false);
      if (!why.empty()) refuse(place.index, item, tensor, why);
      return;
    }
    const Bindings before = bindings_;
    const size_t broadcast_count = broadcasts_.size();
    std::string reasons;
    for (const Form& form : forms) {
      std::string why = fit(place.index, item, tensor, form, true);
      if (why.empty()) {
        broadcasts_.resize(broadcast_count);
        why = fit(place.index, item, tensor, form, false);
        if (why.empty()) return;
      }
      if (reasons.find(why) == std::string::npos) reasons += (reasons.empty() ? "" : ", or ") + why;
      bindings_ = before;
    }
    refuse(place.index, item, tensor, reasons);
  });
}

void Call::require(const Truth& condition, const char* text,
                   std::initializer_list<Mention> mentions, const char* why) const {
  if (!condition.holds()) fail(op_.name + ": " + requirement(text, mentions, why));
}

bool Call::is_among(DType variable, std::initializer_list<ScalarType> dtypes) const {
  if (bindings_.singles[variable.index].source < 0) return true;
  return std::ranges::find(dtypes, (*this)[variable]) != dtypes.end();
}

bool Call::meets(std::string* reason, const Truth& condition, const char* text,
                 std::initializer_list<Mention> mentions, const char* why) const {
  if (condition.holds()) return true;
  if (reason) *reason = requirement(text, mentions, why);
  return false;
}

std::string Call::requirement(const char* text, std::initializer_list<Mention> mentions,
                              const char* why) const {
  std::string shown;
  for (const Mention& mention : mentions) {
    std::string entry;
    if (mention.kind == Mention::kValue) {
      const Value& given = value({mention.index});
      const auto& parameter = op_.values[mention.index];
      const bool is_dtype = parameter.is(Op::kDType) && !given.isNone();
      entry = parameter.name + " = " + (is_dtype ? name_of(given.toScalarType()) : show(given));
      if (given.isTensor() && !is_absent(given) && !is_known_contiguous(given.toTensor())) {
        entry += " with strides " + show(strides_of(given.toTensor()));
      }
    } else if (mention.kind == Mention::kNumber) {
      entry = std::string(mention.name) + " = " + std::to_string(mention.index);
    } else if (mention.kind == Mention::kGroup) {
      const auto& group = bindings_.groups[mention.index];
      if (group) entry = std::string(mention.name) + " = " + show(*group);
    } else if (const auto& single = bindings_.singles[mention.index]; single.source >= 0) {
      entry = std::string(mention.name) + " = " +
              (mention.kind == Mention::kDim ? show(single.value)
                                             : name_of((*this)[DType{mention.index, ""}]));
    }
    if (!entry.empty()) shown += (shown.empty() ? ", but " : ", ") + entry;
  }
  return std::string("requires ") + text + shown + why;
}

void Call::check_arguments() {
  int first = -1;
  for (int i = 0; i < op_.argument_count; ++i) {
    const auto& parameter = op_.values[i];
    const Value& given = arguments_[i];
    if (parameter.length != 0 && given.isList() && given.toListRef().size() != parameter.length) {
      fail(op_.name + ": " + parameter.name + " must have " + std::to_string(parameter.length) +
           " items, but got " + show(given));
    }
    if (!parameter.is(Op::kTensors)) continue;
    if (!parameter.is(Op::kOptional) && is_absent(given)) {
      fail(op_.name + ": " + parameter.name + " must be a tensor, but got None");
    }
    for_each_tensor(given, [&](const Tensor& tensor, size_t item) {
      if (parameter.is(Op::kHostOk) && tensor.device().is_cpu()) return;
      if (first < 0) {
        first = i;
        device_ = tensor.device();
      } else if (tensor.device() != device_) {
        fail(op_.name + ": " + label(op_, i, given, item) + " must be on the same device as " +
             op_.values[first].name + ", " + name_of(device_) + ", but is on " +
             name_of(tensor.device()));
      }
    });
  }
  for (int i = 0; first < 0 && i < op_.argument_count; ++i) {
    if (op_.values[i].is(Op::kDevice) && !arguments_[i].isNone()) {
      first = i;
      device_ = arguments_[i].toDevice();
    }
  }
}

void Call::bind() {
  if (op_.bind) op_.bind(*this);
}

void Call::check() {
  if (op_.mutates && !op_.is_implicit) check_overlap();
  check_arguments();
  bind();
  if (op_.require) op_.require(*this);
  conditions_hold_ = true;
  if (op_.has_computed_dims) {
    broadcasts_.clear();
    bind();
  }
  plans_.resize(op_.result_count() + op_.scratch_count);
  if (op_.plan) op_.plan(*this);
}

}  // namespace opgen
