#include "runtime/executor.h"

#include <algorithm>
#include <chrono>

#include "graph/builder.h"
#include "graph/content.h"
#include "graph/located.h"
#include "platform/clock.h"
#include "runtime/profile.h"
#include "tensor/cache_heap.h"
#include "tensor/device.h"
#include "tensor/fail.h"

namespace pullback::runtime {
namespace {

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void drop(Datum& datum) { datum.emplace<std::monostate>(); }

bool is_row_major(const Datum& datum) {
  const auto* array = std::get_if<Array>(&datum);
  return array != nullptr && array->contiguous();
}

[[noreturn]] void fail_for_memory(const ir::Node& node) {
  try {
    throw OutOfMemory("out of memory");
  } catch (const Error&) {
    ir::rethrow_from(origin_of(node));
  }
}

bool is_brief(const ir::Node& node) {
  const auto is_small = [](const ir::Value& value) {
    return value.type.is_static() && product(*value.type.shape) <= 4096;
  };
  // A user's op is unique, and may take any time.
  bool brief = !node.op->has(ir::kUnique);
  for (const ir::Value* input : node.inputs) brief = brief && is_small(*input);
  for (const ir::Value& output : node.outputs) brief = brief && is_small(output);
  return brief;
}

/// Reads a condition, and drops it.
bool holds(Datum& condition) {
  const auto* array = std::get_if<Array>(&condition);
  if (array == nullptr || array->size() != 1) {
    fail("a condition must be one bool, not {}", to_string(ir::type_of(condition)));
  }
  const bool result =
      array->device() != nullptr ? array->item() != 0 : *array->as<std::uint8_t>() != 0;
  drop(condition);
  return result;
}

}  // namespace

Executor::Executor(const Plan& plan)
    : plan_(plan),
      slots_(plan.slot_count),
      sites_(plan.step_count),
      results_(plan.main.results.size()),
      frozen_(slots_behind(plan.constants)) {}

bool Executor::bind(const ir::Module& graph, ConstantPool& pool) {
  if (versions_ && plan_.pins.empty() && epoch_ == graph.epoch) return true;
  std::unique_lock lock(graph.state_mutex);
  const std::uint64_t epoch = graph.epoch;
  for (const auto& assumption : plan_.extract.assumptions) {
    if (assumption.slot->version != assumption.version) return false;
  }
  for (const auto& [value, slot] : plan_.pins) slots_[slot] = slot_of(value)->value;
  if (!versions_ || !std::ranges::equal(*versions_, frozen_, {}, {}, &ir::Slot::version)) {
    Snapshots stored;
    std::vector<std::uint64_t> versions;
    for (const ir::Slot* slot : frozen_) {
      stored[slot] = {slot->value, slot->version};
      versions.push_back(slot->version);
    }
    lock.unlock();
    versions_.reset();
    pool.update(plan_.constants, stored, constants_);
    versions_ = std::move(versions);
    constant_bytes_ = bytes_of(constants_);
  } else {
    lock.unlock();
  }
  epoch_ = epoch;
  for (const auto& [value, slot] : plan_.pins) {
    auto& array = std::get<Array>(slots_[slot]);
    const bool is_elsewhere = array.device() != nullptr && array.device() != plan_.backend.device();
    if (!array.defined() || !array.aligned() || is_elsewhere)
      array = usable_value(*slot_of(value), array);
  }
  return true;
}

std::span<Datum> Executor::run(Settings& settings) {
  settings_ = &settings;
  watched_ = settings.time_limit > 0 || settings.options.poll != nullptr;
  ticks_ = 0;
  polled_ = started_ = settings.time_limit > 0 ? now() : 0;
  if (std::vector<StepProfile>* profile = settings.options.profile) {
    profile->resize(plan_.step_count);
  }
  if (plan_.backend.device() != nullptr) {
    run_with_device();
  } else {
    run(plan_.main, results_.data());
  }
  if (polled_ != 0) look_at_clock();
  return results_;
}

void Executor::run_with_device() {
  Allocator* arena = settings_->environment.device_scratch;
  try {
    for (const std::uint32_t slot : plan_.uploads) {
      auto* array = std::get_if<Array>(&slots_[slot]);
      if (array != nullptr && !ir::tracks_content(ir::type_of(slots_[slot])))
        *array = migrate(*array, arena != nullptr ? *arena : *plan_.backend.device());
    }
    run(plan_.main, results_.data());
  } catch (...) {
    wait();  // If an earlier step has failed on the device, that is the error.
    throw;
  }
  wait();
}

void Executor::clear(bool failed) noexcept {
  std::ranges::for_each(results_, drop);
  if (!failed) return;
  std::ranges::for_each(slots_, drop);
  for (Site& site : sites_) std::ranges::for_each(site.operands, drop);
}

void Executor::gather(const std::vector<StepInput>& operands, Datum* into) {
  for (const StepInput& operand : operands) {
    if (operand.source == StepInput::kLast) {
      *into++ = std::move(slots_[operand.index]);
    } else {
      *into++ =
          operand.source == StepInput::kShared ? slots_[operand.index] : *constants_[operand.index];
    }
  }
}

void Executor::run(const PlanBlock& block, Datum* results) {
  for (const std::uint32_t slot : block.unread) drop(slots_[slot]);
  for (const PlanStep& step : block.steps) {
    if (watched_) watch_clock(sites_[step.number].brief || !step.blocks.empty());
    try {
      if (step.blocks.size() == 2) {
        run_branch(step);
      } else if (step.blocks.size() == 1) {
        run_loop(step);
      } else if (settings_->options.profile != nullptr) {
        run_profiled(step);
      } else {
        run_kernel(step);
      }
    } catch (const Error&) {
      ir::rethrow_from(origin_of(*step.node));
    } catch (const std::bad_alloc&) {
      fail_for_memory(*step.node);
    } catch (const std::length_error&) {
      fail_for_memory(*step.node);
    }
    for (const std::uint32_t slot : step.expired) drop(slots_[slot]);
  }
  gather(block.results, results);
}

void Executor::run_kernel(const PlanStep& step) {
  Site& site = sites_[step.number];
  if (!site.invocation) {
    site.invocation.emplace(*step.node->op, step.node->attributes, plan_.backend);
    site.operands.resize(step.inputs.size());
    site.delivers = step.delivers;
    site.brief = is_brief(*step.node);
  }
  gather(step.inputs, site.operands.data());
  ir::Environment& environment = settings_->environment;
  environment.node = step.node;
  const bool appends = step.appends && settings_->results != environment.scratch;
  Allocator& allocator = appends         ? cache_heap()
                         : site.delivers ? *settings_->results
                                         : *environment.scratch;
  const std::span<Datum> outputs = site.invocation->run(site.operands, allocator, environment);
  if (site.delivers) site.delivers = std::ranges::all_of(outputs, is_row_major);
  for (size_t i = 0; i < outputs.size(); ++i) slots_[step.outputs[i]] = std::move(outputs[i]);
  std::ranges::for_each(site.operands, drop);
}

void Executor::run_profiled(const PlanStep& step) {
  ir::Types inputs;
  for (const StepInput& operand : step.inputs) {
    inputs.push_back(ir::type_of(operand.source == StepInput::kConstant ? *constants_[operand.index]
                                                                        : slots_[operand.index]));
  }
  wait();
  const Traffic before = traffic();
  const double start = now();
  run_kernel(step);
  wait();
  const double seconds = now() - start;
  ir::Types outputs;
  for (const std::uint32_t slot : step.outputs) outputs.push_back(ir::type_of(slots_[slot]));
  StepProfile& entry = (*settings_->options.profile)[step.number];
  record(entry, *step.node, inputs, outputs, seconds);
  if (sites_[step.number].invocation->on_device()) entry.device = plan_.backend.name();
  entry.uploaded += traffic().uploaded - before.uploaded;
  entry.downloaded += traffic().downloaded - before.downloaded;
}

void Executor::run_branch(const PlanStep& step) {
  std::vector<Datum>& values = sites_[step.number].operands;
  values.resize(step.outputs.size());
  gather(step.inputs, values.data());
  run(step.blocks[holds(values[0]) ? 0 : 1], values.data());
  for (size_t i = 0; i < values.size(); ++i) slots_[step.outputs[i]] = std::move(values[i]);
}

void Executor::run_loop(const PlanStep& step) {
  const PlanBlock& body = step.blocks[0];
  std::vector<Datum>& values = sites_[step.number].operands;
  values.resize(step.inputs.size());
  const auto move_state = [&](const Slots& to) {
    for (size_t i = 0; i < to.size(); ++i) slots_[to[i]] = std::move(values[i + 1]);
  };
  gather(step.inputs, values.data());
  while (holds(values[0])) {
    if (watched_) watch_clock(true);
    move_state(body.parameters);
    run(body, values.data());
  }
  move_state(step.outputs);
}

void Executor::wait() const {
  if (Device* device = plan_.backend.device()) device->wait();
}

// Reading the clock would add a tenth to the time of a brief step, so most of those skip it.
void Executor::watch_clock(bool brief) {
  constexpr unsigned kBriefStepsBetweenLooks = 16;
  if (!brief || ++ticks_ % kBriefStepsBetweenLooks == 0) look_at_clock();
}

void Executor::look_at_clock() {
  constexpr double kSecondsBetweenPolls = 0.05;
  const double time = platform::coarse_seconds();
  if (settings_->time_limit > 0 && time - started_ > settings_->time_limit) {
    throw Interrupted(fmt::format("the run passed its time limit of {} s", settings_->time_limit));
  }
  if (polled_ == 0) polled_ = time;
  if (settings_->options.poll != nullptr && time - polled_ > kSecondsBetweenPolls) {
    polled_ = time;
    (*settings_->options.poll)();
  }
}

}  // namespace pullback::runtime
