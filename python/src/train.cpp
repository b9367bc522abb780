#include "pullback/train.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "bindings.h"
#include "data/text.h"
#include "feeds.h"
#include "gil.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tensor/fail.h"
#include "train/trainer.h"
#include "training.h"

namespace pullback::python {
namespace {

Loss loss_from(nb::handle object) {
  if (nb::isinstance<Loss>(object)) return nb::cast<Loss>(object);
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  if (PyCallable_Check(object.ptr()) == 0) wrong_type("a loss, its name or a function", object);
  using Function = std::function<nb::object(Tensor, std::optional<Tensor>)>;
  return [function = nb::cast<Function>(object)](const Tensor& output, const Tensor& labels) {
    const HoldGil held;
    return Convert<Tensor>::from(
        function(output, labels.defined() ? std::optional(labels) : std::nullopt));
  };
}

Tensors outputs_of(const Trainer& trainer) {
  Tensors outputs;
  for (const eval::Criterion& criterion : train::impl_of(trainer).criteria) {
    outputs.push_back(criterion.objective().output);
  }
  return outputs;
}

void construct(Trainer* self, const Graph& graph, nb::handle loss,
               const optim::Optimizer& optimizer, nb::handle parameters, nb::handle output,
               std::optional<bool> from_logits, std::optional<int> threads, std::uint64_t seed,
               nb::handle groups, double clip_norm, double clip_value, int64_t accumulate,
               const std::optional<Peers>& peers, const std::string& device,
               const std::string& precision, bool dropout, bool train_norms) {
  TrainerOptions options{.threads = threads.value_or(0),
                         .seed = seed,
                         .clip_norm = clip_norm,
                         .clip_value = clip_value,
                         .accumulate = accumulate,
                         .peers = peers.value_or(Peers()),
                         .device = device,
                         .precision = precision,
                         .dropout = dropout,
                         .train_norms = train_norms};
  if (!parameters.is_none()) options.parameters = values_in(graph, parameters);
  for (const nb::handle group : groups) {
    if (!is_sequence(group) || nb::len(group) != 2 || !nb::isinstance<optim::Optimizer>(group[1])) {
      wrong_type("a group as (parameters, optimizer)", group);
    }
    options.groups.push_back(
        {values_in(graph, group[0]), nb::cast<const optim::Optimizer&>(group[1])});
  }
  const Trainer trainer(graph, objectives_from(graph, loss, output, from_logits), optimizer,
                        options);
  for (const std::string& warning : trainer.warnings()) warn(warning);
  new (self) Trainer(trainer);
}

// A tiny model's step takes microseconds, so it goes straight to the implementation.
double take_step(Trainer& trainer, nb::handle feeds, nb::handle labels, nb::handle mask,
                 const runtime::RunOptions& options) {
  train::TrainerImpl& impl = train::impl_of(trainer);
  BorrowedFeeds given(*impl.module, feeds, BorrowedFeeds::kAnyDevice);
  const auto borrow_all = [&](nb::handle object) {
    std::vector<Array> arrays;
    const auto add = [&](nb::handle part) {
      arrays.push_back(part.is_none() ? Array()
                                      : std::get<Array>(given.borrow(part, {DType::kInt64})));
    };
    if (object.is_none()) return arrays;
    if (impl.criteria.size() == 1 && is_array(object)) {
      add(object);
    } else {
      for (const nb::object& part : for_each_output(object, outputs_of(trainer))) add(part);
    }
    return arrays;
  };
  dataset::ResolvedBatch batch{std::move(given.feeds), borrow_all(labels), borrow_all(mask)};
  const nb::gil_scoped_release unlocked;
  const double loss = impl.step(batch, options);
  given.wait_for_devices();
  return loss;
}

double step(Trainer& trainer, nb::handle feeds, nb::handle labels, nb::handle mask) {
  return take_step(trainer, feeds, labels, mask, interruptible());
}

nb::list profile_step(Trainer& trainer, nb::handle feeds, nb::handle labels, nb::handle mask) {
  std::vector<StepProfile> steps;
  runtime::RunOptions options = interruptible();
  options.profile = &steps;
  take_step(trainer, feeds, labels, mask, options);
  std::erase_if(steps, [](const StepProfile& step) { return step.calls == 0; });
  std::ranges::stable_sort(steps, std::greater(), &StepProfile::seconds);
  return to_dicts(steps);
}

/// A method of `Trainer` that fails on all peers, even if only one was given bad arguments.
template <class Result, class... Args>
auto together(Result (*method)(Trainer&, Args...)) {
  return [method](Trainer& trainer, Args... arguments) {
    return train::impl_of(trainer).peers.together([&] { return method(trainer, arguments...); });
  };
}

/// Calls a function that may be `None`. A result that is false but not `None` stops.
template <class Report>
std::function<bool(const Report&)> callback(nb::handle function) {
  return [function](const Report& report) {
    const HoldGil held;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (function.is_none()) return true;
    const nb::object verdict = function(nb::cast(report, nb::rv_policy::copy));
    return verdict.is_none() || static_cast<bool>(nb::bool_(verdict));
  };
}

History fit(Trainer& trainer, nb::handle data, int64_t epochs, int64_t batch_size, bool shuffle,
            nb::handle validation, int64_t patience, bool keep_best,
            const std::optional<std::filesystem::path>& checkpoint, double checkpoint_seconds,
            bool resume, nb::handle on_step, nb::handle on_epoch, int64_t validate_every,
            int64_t keep_checkpoints, bool stop_when_converged) {
  Dataset examples = dataset_from(data, outputs_of(trainer));
  FitOptions options{epochs,
                     batch_size,
                     shuffle,
                     {},
                     patience,
                     keep_best,
                     checkpoint.value_or(""),
                     checkpoint_seconds,
                     resume,
                     callback<Progress>(on_step),
                     callback<History>(on_epoch),
                     validate_every,
                     keep_checkpoints,
                     stop_when_converged};
  if (nb::isinstance<nb::float_>(validation)) {
    std::tie(examples, options.validation) =
        examples.split(nb::cast<double>(validation), train::impl_of(trainer).options.seed);
  } else if (!validation.is_none()) {
    options.validation = dataset_from(validation, outputs_of(trainer));
  }
  History history = without_gil([&] { return trainer.fit(examples, options); });
  if (!history.checkpoint_error.empty()) warn(history.checkpoint_error);
  return history;
}

nb::str loss_repr(const Loss& loss) {
  if (loss.function()) return nb::str("Loss(<function>)");
  const LossOptions& options = loss.options();
  nb::list parts;
  parts.append(nb::repr(nb::cast(loss.name())));
  const auto add = [&](bool given, const char* name, const auto& value) {
    if (given) parts.append(nb::str("{}={}").format(name, value));
  };
  add(!options.class_weights.empty(), "class_weights", options.class_weights);
  add(options.label_smoothing != 0, "label_smoothing", options.label_smoothing);
  add(options.ignore_index.has_value(), "ignore_index", options.ignore_index);
  add(options.delta.has_value(), "delta", options.delta);
  return nb::str("Loss({})").format(nb::str(", ").attr("join")(parts));
}

/// Such as "Epoch(loss=0.5, lr=0.001)", from the attributes of those names that are not `None`.
auto repr_with(std::vector<const char*> names) {
  return [names = std::move(names)](nb::handle self) {
    nb::list parts;
    for (const char* name : names) {
      const nb::object value = self.attr(name);
      if (!value.is_none()) parts.append(nb::str("{}={!r}").format(name, value));
    }
    return nb::str("{}({})").format(self.type().attr("__name__"),
                                    nb::str(", ").attr("join")(parts));
  };
}

void construct_peers(Peers* self, int rank, int count,
                     const std::function<nb::object(nb::object)>& sum) {
  new (self) Peers{rank, count, [sum](void* data, int64_t size, DType dtype) {
                     const HoldGil held;
                     const Array own = ir::array_of(Tensor::view(data, dtype, {size}));
                     const nb::object total = as_array(sum(to_numpy(clone(own))));
                     const Array added = borrow_array(total);
                     if (added.shape != own.shape)
                       fail("`sum` gave {} for {}", describe(added), describe(own));
                     copy(added, own);
                   }};
}

void bind_peers(nb::module_& module) {
  nb::class_<Peers>(module, "Peers",
                    "Processes that train one model, each on a part of every batch.")
      .def("__init__", construct_peers, "rank"_a, "count"_a, "sum"_a,
           "`sum(array)` returns the sum of that array over all of them, as mpi4py's\n"
           "`comm.allreduce` does.")
      .def("__repr__", repr_with({"rank", "count"}))
      .def_ro("rank", &Peers::rank, "This one's number, from 0.")
      .def_ro("count", &Peers::count, "How many there are.");
}

void bind_objectives(nb::module_& module) {
  nb::class_<Loss>(module, "Loss", "A named loss with its options.")
      .def(
          "__init__",
          [](Loss* self, const std::string& name, const std::vector<double>& class_weights,
             double label_smoothing, std::optional<int64_t> ignore_index,
             std::optional<double> delta) {
            new (self) Loss(name, {class_weights, label_smoothing, ignore_index, delta});
          },
          "name"_a, nb::kw_only(), "class_weights"_a = nb::tuple(), "label_smoothing"_a = 0.0,
          "ignore_index"_a = nb::none(), "delta"_a = nb::none())
      .def("__repr__", loss_repr);
  nb::class_<Objective>(module, "Objective", "A loss on one output, and its weight among several.")
      .def(
          "__init__",
          [](Objective* self, nb::handle loss, const std::optional<Tensor>& output,
             std::optional<bool> from_logits, double weight) {
            new (self) Objective{loss_from(loss), output.value_or(Tensor()), from_logits, weight};
          },
          "loss"_a, nb::kw_only(), "output"_a = nb::none(), "from_logits"_a = nb::none(),
          "weight"_a = 1.0)
      .def("__repr__", [](const Objective& one) {
        const std::string output =
            one.output.defined() ? " on \"" + data::printable(one.output.name()) + '"' : "";
        return nb::str("<Objective {}{}, weight {}>")
            .format(loss_repr(one.loss), output, one.weight);
      });
}

void bind_reports(nb::module_& module) {
  nb::class_<Progress>(module, "Progress", "Where `Trainer.fit` stands after a step.")
      .def_ro("epoch", &Progress::epoch, "From 0.")
      .def_ro("step", &Progress::step, "The steps done in this epoch.")
      .def_ro("steps", &Progress::steps, "The steps in an epoch, or -1 if that is unknown.")
      .def_ro("examples", &Progress::examples, "In this step.")
      .def_ro("loss", &Progress::loss, "Of this step.")
      .def_ro("mean_loss", &Progress::mean_loss, "Over this epoch so far.")
      .def_ro("lr", &Progress::lr, "The learning rate of the last update.")
      .def("__repr__", repr_with({"epoch", "step", "steps", "loss", "mean_loss", "lr"}));
  nb::class_<Epoch>(module, "Epoch", "One finished epoch.")
      .def_ro("loss", &Epoch::loss, "The mean over its examples.")
      .def_ro("lr", &Epoch::lr, "The learning rate of its last update.")
      .def_ro("validation_loss", &Epoch::validation_loss, "`None` if it was not validated.")
      .def_ro("validation_accuracy", &Epoch::validation_accuracy, "Only for classes.")
      .def("__repr__", repr_with({"loss", "lr", "validation_loss", "validation_accuracy"}));
  nb::class_<History>(module, "History", "What `Trainer.fit` did.")
      .def_ro("epochs", &History::epochs, "Those that were finished.")
      .def_ro("losses", &History::losses, "The loss of each step.")
      .def_ro("best_epoch", &History::best_epoch, "That with the lowest validation loss, from 0.")
      .def_ro("resumed_steps", &History::resumed_steps, "The steps that a checkpoint already held.")
      .def_ro("stopped_early", &History::stopped_early, "Whether `patience` ran out.")
      .def_ro("converged", &History::converged, "Whether `stop_when_converged` ended the training.")
      .def_ro("interrupted", &History::interrupted, "Whether a callback ended the training.")
      .def_ro("checkpoint_error", &History::checkpoint_error,
              "Why the latest checkpoint could not be written; otherwise empty.")
      .def("__repr__", [](const History& history) {
        if (history.epochs.empty()) return nb::str("<History of no epochs>");
        return nb::str("<History of {} epochs, ending in {!r}>")
            .format(history.epochs.size(), nb::cast(history.epochs.back(), nb::rv_policy::copy));
      });
}

}  // namespace

Tensor value_in(const Graph& graph, nb::handle key) {
  return key.is_none() ? Tensor() : ir::wrap(value_for(*ir::module_of(graph), key));
}

Tensors values_in(const Graph& graph, nb::handle keys) {
  if (keys.is_none()) return {};
  if (nb::isinstance<nb::str>(keys) || tensor_in(keys) != nullptr) return {value_in(graph, keys)};
  Tensors values;
  for (const nb::handle key : keys)
    values.push_back(ir::wrap(value_for(*ir::module_of(graph), key)));
  return values;
}

std::vector<Objective> objectives_from(const Graph& graph, nb::handle loss, nb::handle output,
                                       std::optional<bool> from_logits) {
  const bool keyed = nb::isinstance<nb::dict>(loss);
  if (!keyed && !is_sequence(loss) && !nb::isinstance<Objective>(loss)) {
    return {{loss_from(loss), value_in(graph, output), from_logits}};
  }
  if (!output.is_none() || from_logits) fail("each objective has its own output and from_logits");
  std::vector<Objective> objectives;
  for (const nb::handle entry :
       keyed || is_sequence(loss) ? nb::tuple(loss) : nb::make_tuple(loss)) {
    if (!keyed && !nb::isinstance<Objective>(entry)) wrong_type("an Objective", entry);
    objectives.push_back(keyed ? Objective{loss_from(loss[entry]), value_in(graph, entry)}
                               : nb::cast<Objective>(entry));
  }
  return objectives;
}

std::vector<nb::object> for_each_output(nb::handle object, const Tensors& outputs) {
  std::vector<nb::object> parts(outputs.size(), nb::none());
  if (object.is_none()) return parts;
  if (nb::isinstance<nb::dict>(object)) {
    for (const auto& entry : nb::borrow<nb::dict>(object)) {
      const auto found = std::ranges::find_if(outputs, [&](const Tensor& output) {
        return output.defined() &&
               value_for(*ir::module_of(output), entry.first) == ir::value_of(output);
      });
      if (found == outputs.end()) fail("there is no loss on {}", nb::repr(entry.first).c_str());
      parts[found - outputs.begin()] = nb::borrow(entry.second);
    }
  } else if (outputs.size() == 1) {
    parts[0] = nb::borrow(object);
  } else {
    if (!is_sequence(object) || nb::len(object) != outputs.size()) {
      wrong_type(fmt::format("{} arrays, one for each loss", outputs.size()), object);
    }
    for (size_t i = 0; i < outputs.size(); ++i) parts[i] = object[i];
  }
  return parts;
}

void bind_train(nb::module_& module) {
  bind_objectives(module);
  bind_reports(module);
  bind_peers(module);
  bind_transfer(module);
  bind_tasks(module);
  bind_evaluation(module);
  nb::class_<Trainer>(module, "Trainer",
                      "Trains the weights of a graph in place. A step that fails changes nothing.")
      .def("__init__", construct, "graph"_a, "loss"_a, "optimizer"_a, nb::kw_only(),
           "parameters"_a = nb::none(), "output"_a = nb::none(), "from_logits"_a = nb::none(),
           "threads"_a = nb::none(), "seed"_a = 0, "groups"_a = nb::tuple(), "clip_norm"_a = 0.0,
           "clip_value"_a = 0.0, "accumulate"_a = 1, "peers"_a = nb::none(),
           "device"_a = TrainerOptions().device, "precision"_a = TrainerOptions().precision,
           "dropout"_a = false, "train_norms"_a = false,
           "`loss` is a name, a `Loss` or a function of the output and the labels; for several\n"
           "outputs, a dict of those or a list of `Objective`. `parameters` and `output` take\n"
           "names or tensors. `groups` lists pairs of parameters and their own optimizer. One\n"
           "update averages `accumulate` steps, over all `peers`. `device` and `precision` are\n"
           "as for a `Session`. `dropout` switches the model's own dropout on in each step, and\n"
           "`train_norms` trains its batch norms on each batch's statistics.")
      .def("__repr__",
           [](const Trainer& trainer) {
             const train::TrainerImpl& impl = train::impl_of(trainer);
             return fmt::format("<Trainer of {} tensors with {}>", impl.parameters.size(),
                                impl.methods[0].name);
           })
      .def("step", together(step), "feeds"_a.none(), "labels"_a = nb::none(), "mask"_a = nb::none(),
           "Learns from one batch, and returns its mean loss before the update.\n\n"
           "Integer labels are classes; floats are values or probabilities. `mask` says how much\n"
           "each example or label counts. For several losses, both are lists or dicts by output.")
      .def("profile", together(profile_step), "feeds"_a.none(), "labels"_a = nb::none(),
           "mask"_a = nb::none(),
           "Takes a `step`, and gives the profile of its forward and backward pass, as\n"
           "`Session.profile` does.")
      .def(
          "fit", together(fit), "data"_a, nb::kw_only(), "epochs"_a = 1, "batch_size"_a = 32,
          "shuffle"_a = true, "validation"_a = nb::none(), "patience"_a = 0, "keep_best"_a = false,
          "checkpoint"_a = nb::none(), "checkpoint_seconds"_a = 180.0, "resume"_a = false,
          "on_step"_a = nb::none(), "on_epoch"_a = nb::none(), "validate_every"_a = 1,
          "keep_checkpoints"_a = 2, "stop_when_converged"_a = false,
          "Takes steps over a `Dataset`, a tuple (feeds, labels), or an iterable of such "
          "batches.\n\n"
          "`validation` is data too, or the fraction to hold out. `on_step` gets a `Progress` and\n"
          "`on_epoch` the `History`; either may return False to stop. `checkpoint` is a folder.")
      .def_prop_ro(
          "parameters", [](const Trainer& trainer) { return to_list(trainer.parameters()); },
          "The values that are trained.")
      .def_prop_ro("updates", &Trainer::updates, nb::call_guard<nb::gil_scoped_release>(),
                   "The updates made so far.");
  module.def(
      "find_rate",
      [](const std::function<Trainer(optim::Schedule)>& make, nb::handle data, int64_t epochs,
         int64_t batch_size) {
        const Dataset examples = dataset_from(data, outputs_of(make(0.0)));
        const FitOptions options{
            .epochs = epochs, .batch_size = batch_size, .on_step = callback<Progress>(nb::none())};
        const auto make_anywhere = with_gil(make);
        const nb::gil_scoped_release unlocked;
        return find_rate(make_anywhere, examples, options);
      },
      "make"_a, "data"_a, nb::kw_only(), "epochs"_a = 1, "batch_size"_a = 32,
      "A learning rate that suits the model and the data.\n\n"
      "A few steps are taken at each of several rates, by the trainer that `make(schedule)`\n"
      "builds, and the weights are then put back.");
}

}  // namespace pullback::python
