#include "data_flags.h"

#include "data/text.h"
#include "tensor/fail.h"

namespace pullback::cli {

void DataFlags::add_to(Command& command, bool training) {
  PictureOptions& pictures = given.pictures;
  command.option("--classes", classes_file, "FILE", "The model's classes in order, one a line");
  command.group("Tables");
  command.option("--features", given.features, "[INPUT=]COLUMNS",
                 "Columns in order, with commas (default: the rest)");
  command.option("--drop", given.drop, "COLUMNS", "Columns to leave out");
  command.option("--scale", given.scale, "HOW", "standard, minmax, none or a JSON file");
  command.option("--decimal", decimal, "MARK", "\".\" or \",\", where the file leaves it in doubt")
      .one_of({".", ","});
  command.option("--text", given.text, "COLUMN", "The column to tokenise");
  command.option("--tokenizer", tokenizer, "FILE", "A tokenizer.json (default: beside the model)");
  command.option("--max-tokens", given.max_tokens, "N", "Cut longer text").at_least(1);
  command.group("Pictures");
  command.option("--preset", pictures.preset, "NAME", "torchvision, caffe, inception, unit or raw")
      .one_of({"torchvision", "caffe", "inception", "unit", "raw"});
  command.option("--size", pictures.size, "H[,W]", "The size (default: the input's)").at_least(1);
  command.option("--fit", fit, "HOW", "resize, or crop to the centre").one_of({"resize", "crop"});
  command.option("--range", pictures.range, "BLACK,WHITE", "The range of the pixels");
  command.option("--mean", pictures.mean, "R,G,B", "What is then subtracted");
  command.option("--std", pictures.std, "R,G,B", "What the rest is divided by");
  command.option("--channels", order, "ORDER", "rgb or bgr").one_of({"rgb", "bgr"});
  if (!training) return;
  command.flag("--flip", pictures.flip, "Mirror half of the training pictures");
  command.flag("--random-crop", pictures.random_crop, "Take a random part of each");
}

std::vector<std::string> DataFlags::files(std::vector<std::string> others) const {
  others.insert(others.end(), {classes_file, tokenizer, given.scale});
  return others;
}

DataOptions DataFlags::options() const {
  DataOptions options = given;
  if (!classes_file.empty()) {
    options.classes = data::read_lines(classes_file);
    if (options.classes.empty()) fail("{}: it names no classes", classes_file);
  }
  options.tokenizer = tokenizer;
  options.decimal = decimal.c_str()[0];
  if (!fit.empty()) options.pictures.center_crop = fit == "crop";
  if (!order.empty()) options.pictures.bgr = order == "bgr";
  return options;
}

}  // namespace pullback::cli
