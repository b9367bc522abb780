// Files of arrays, and data sets.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "feeds.h"
#include "gil.h"
#include "graph/access.h"
#include "pullback/transfer.h"
#include "tensor/fail.h"
#include "training.h"

namespace pullback::python {
namespace {

using Names = std::vector<std::string>;
using Numbers = std::vector<double>;
using Path = std::filesystem::path;

Batch batch_from(nb::handle parts, const Tensors& outputs) {
  if (!is_sequence(parts) || nb::len(parts) < 1 || nb::len(parts) > 3) {
    wrong_type("a batch as (feeds, labels) or (feeds, labels, mask)", parts);
  }
  Batch batch{feeds_from(parts[0])};
  for (size_t i = 1; i < nb::len(parts); ++i) {
    for (const nb::object& part : for_each_output(parts[i], outputs)) {
      (i == 1 ? batch.labels : batch.masks).push_back(data_from(part));
    }
  }
  return batch;
}

/// A reference that may be dropped without the GIL.
std::shared_ptr<PyObject> hold(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            const HoldGil locked;
            Py_DECREF(held);
          }};
}

/// One string, or any number of them.
Names names_from(nb::handle object) {
  Names names;
  if (nb::isinstance<nb::str>(object)) return {nb::cast<std::string>(object)};
  for (const nb::handle name : object.is_none() ? nb::tuple() : nb::tuple(object)) {
    names.push_back(Convert<std::string>::from(name));
  }
  return names;
}

nb::object to_python(const Batch& batch) {
  const auto data = [](const Tensor& tensor) {
    return tensor.defined() ? python::to_python(ir::datum_of(tensor)) : nb::none();
  };
  nb::dict feeds;
  for (const auto& feed : batch.feeds) {
    feeds[std::visit([](const auto& key) { return nb::cast(key); }, feed.first)] =
        data(feed.second);
  }
  nb::list parts;
  parts.append(feeds);
  for (const Tensors* tensors : {&batch.labels, &batch.masks}) {
    nb::list all;
    for (const Tensor& tensor : *tensors) all.append(data(tensor));
    if (!tensors->empty()) parts.append(tensors->size() == 1 ? nb::object(all[0]) : all);
  }
  return nb::tuple(parts);
}

Dataset load(const Path& path, const Graph& graph, bool test, bool labelled, nb::handle outputs,
             const std::string& input, nb::handle feeds, nb::handle labels, const std::string& mask,
             nb::handle classes, bool new_classes, nb::handle features, nb::handle drop,
             const std::string& decimal, const std::string& scale, std::optional<bool> scale_labels,
             nb::handle text, const std::optional<Path>& tokenizer, int64_t max_tokens,
             const std::optional<PictureOptions>& pictures, const std::string& encoding,
             std::optional<bool> labels_are_classes, std::optional<int64_t> ignore_index,
             const std::string& image, const std::string& audio, nb::handle one_hot,
             const std::string& missing, const std::string& task, const std::string& sheet,
             int64_t sample_rate) {
  DataOptions options{test,
                      labelled,
                      values_in(graph, outputs),
                      input,
                      feeds_from(feeds),
                      names_from(labels),
                      mask,
                      names_from(classes),
                      new_classes,
                      names_from(features),
                      names_from(drop),
                      decimal.c_str()[0],
                      scale,
                      scale_labels,
                      text.equal(nb::str("")) ? Names() : names_from(text),
                      tokenizer.value_or(""),
                      max_tokens,
                      pictures.value_or(PictureOptions())};
  options.encoding = encoding;
  options.labels_are_classes = labels_are_classes;
  options.ignore_index = ignore_index;
  options.image = image;
  options.audio = audio;
  options.one_hot = names_from(one_hot);
  options.missing = missing;
  options.task = task;
  options.sheet = sheet;
  options.sample_rate = sample_rate;
  const nb::gil_scoped_release unlocked;
  return load_dataset(path, graph, options);
}

void bind_dataset(nb::module_& module) {
  nb::class_<PictureOptions>(module, "PictureOptions",
                             "How pictures become an input. What is unset follows the model.")
      .def(
          "__init__",
          [](PictureOptions* self, const std::string& preset, const Shape& size,
             std::optional<bool> center_crop, const Numbers& range, const Numbers& mean,
             const Numbers& std, std::optional<bool> bgr, bool flip, bool random_crop) {
            new (self)
                PictureOptions{preset, size, center_crop, range, mean, std, bgr, flip, random_crop};
          },
          nb::kw_only(), "preset"_a = "", "size"_a = nb::tuple(), "center_crop"_a = nb::none(),
          "range"_a = nb::tuple(), "mean"_a = nb::tuple(), "std"_a = nb::tuple(),
          "bgr"_a = nb::none(), "flip"_a = false, "random_crop"_a = false)
      .def("__repr__", [](const PictureOptions& o) {
        return nb::str(
                   "PictureOptions(preset={!r}, size={}, center_crop={}, range={}, mean={}, "
                   "std={}, bgr={}, flip={}, random_crop={})")
            .format(o.preset, o.size, o.center_crop, o.range, o.mean, o.std, o.bgr, o.flip,
                    o.random_crop);
      });
  nb::class_<Dataset>(module, "Dataset", "Examples to train or evaluate on.")
      .def(
          "__init__",
          [](Dataset* self, nb::handle feeds, nb::handle labels, nb::handle mask) {
            const bool several = nb::isinstance<nb::tuple>(labels);
            new (self) Dataset(batch_from(nb::make_tuple(feeds, labels, mask),
                                          Tensors(several ? nb::len(labels) : 1)));
          },
          "feeds"_a, "labels"_a = nb::none(), "mask"_a = nb::none(),
          "Arrays with a row for each example. For several losses, `labels` is a tuple.")
      .def("__len__", &Dataset::size)
      .def("__repr__",
           [](const Dataset& data) {
             const size_t classes = data.classes().size();
             return fmt::format("<Dataset of {} examples{}>", data.size(),
                                classes > 0 ? fmt::format(" in {} classes", classes) : "");
           })
      .def(
          "batch",
          [](const Dataset& data, const Shape& rows) {
            return nb::borrow<nb::any>(to_python(data.batch(rows)));
          },
          "rows"_a, "The examples at these positions, as arguments for `Trainer.step`.")
      .def("split", &Dataset::split, "fraction"_a, nb::kw_only(), "seed"_a = 0,
           "The rest, and a random `fraction` of the examples.")
      .def_prop_ro("classes", &Dataset::classes, "The names of the classes, if they have any.")
      .def_prop_ro("notes", &Dataset::notes, "What was done to the data, and what was assumed.")
      .def("describe_in", &Dataset::describe_in, "graph"_a,
           "Makes `graph` and the file that it saves remember the classes, columns and\n"
           "preprocessing, for `load_dataset`.");
  module.def(
      "load_dataset", load, "path"_a, "graph"_a, nb::kw_only(), "test"_a = false,
      "labelled"_a = true, "outputs"_a = nb::none(), "input"_a = "", "feeds"_a = nb::none(),
      "labels"_a = nb::none(), "mask"_a = "", "classes"_a = nb::none(), "new_classes"_a = false,
      "features"_a = nb::none(), "drop"_a = nb::none(), "decimal"_a = "", "scale"_a = "",
      "scale_labels"_a = nb::none(), "text"_a = nb::none(), "tokenizer"_a = nb::none(),
      "max_tokens"_a = 0, "pictures"_a = nb::none(), "encoding"_a = "",
      "labels_are_classes"_a = nb::none(), "ignore_index"_a = nb::none(), "image"_a = "",
      "audio"_a = "", "one_hot"_a = nb::none(), "missing"_a = "", "task"_a = "", "sheet"_a = "",
      "sample_rate"_a = 0,
      "Reads a table, arrays or a folder of pictures, and fits it to the inputs of `graph`.\n\n"
      "The options are those of `pullback train`. Large data stays on the disk.");
  module.def(
      "fold_scale", fold_scale, "graph"_a,
      "A copy that does the scaling that `graph` remembers itself, so that it takes features\n"
      "and gives targets in the table's own units. The copy saves as ONNX.");
}

}  // namespace

Tensor data_from(nb::handle object) {
  if (object.is_none()) return {};
  const Tensor* tensor = tensor_in(object);
  return tensor != nullptr ? *tensor : ir::wrap(share_array(as_array(object)));
}

Feeds feeds_from(nb::handle object) {
  Feeds feeds;
  if (object.is_none()) return feeds;
  if (!nb::hasattr(object, "keys")) wrong_type("a dict from names to arrays", object);
  for (const nb::handle key : object.attr("keys")()) {
    const Tensor* tensor = tensor_in(key);
    feeds.emplace_back(tensor != nullptr ? Key(*tensor) : Key(Convert<std::string>::from(key)),
                       data_from(object[key]));
  }
  return feeds;
}

Dataset dataset_from(nb::handle object, const Tensors& outputs) {
  if (nb::isinstance<Dataset>(object)) return nb::cast<Dataset>(object);
  if (nb::isinstance<nb::tuple>(object) && nb::len(object) > 0 && nb::hasattr(object[0], "keys")) {
    return batch_from(object, outputs);
  }
  if (nb::isinstance<nb::str>(object) || nb::hasattr(object, "__fspath__")) {
    wrong_type("examples, which `load_dataset` reads from a path", object);
  }
  return Dataset([source = hold(nb::borrow(object)), outputs]() -> Dataset::Pass {
    const HoldGil locked;
    const nb::handle given = source.get();
    const nb::object batches = PyCallable_Check(given.ptr()) != 0 ? given() : nb::borrow(given);
    return [iterator = hold(nb::iter(batches)), outputs]() -> std::optional<Batch> {
      const HoldGil held;
      const nb::object next = nb::steal(PyIter_Next(iterator.get()));
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
      return next.is_valid() ? std::optional(batch_from(next, outputs)) : std::nullopt;
    };
  });
}

void bind_data(nb::module_& module) {
  module.def(
      "load_arrays",
      [](const Path& path) {
        std::vector<std::pair<std::string, nb::object>> arrays;
        for (const auto& [name, tensor] : load_arrays(path)) {
          arrays.emplace_back(name, to_numpy(ir::array_of(tensor)));
        }
        return to_dict(arrays);
      },
      "path"_a,
      "Reads .npy, .npz, safetensors, IDX, ND4J's binary form or a table of numbers. A lone array "
      "is named \"\".");
  module.def(
      "save_arrays",
      [](const Path& path, const AnyDict& arrays) {
        NamedArrays named;
        for (const auto& entry : arrays) {
          named.emplace_back(Convert<std::string>::from(entry.first),
                             Convert<Tensor>::from(entry.second));
        }
        save_arrays(path, named);
      },
      "path"_a, "arrays"_a,
      "Writes .npz or .safetensors, or one array as .npy or ND4J's .bin, whole or not at all.");
  bind_dataset(module);
}

}  // namespace pullback::python
