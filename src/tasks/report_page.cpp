// A report as one HTML page.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/picture.h"
#include "tasks/html.h"
#include "tasks/report.h"

namespace pullback {
namespace tasks {
namespace {

using namespace html;

constexpr size_t kMostClasses = 40;

/// The steps' losses by epoch, averaged down to a few hundred points.
Points training_curve(const History& history) {
  constexpr size_t kMost = 300;
  const std::vector<float>& losses = history.losses;
  const size_t run = divide_up(std::ssize(losses), kMost);
  Points points;
  for (size_t first = 0; first < losses.size(); first += run) {
    const size_t last = std::min(first + run, losses.size());
    points.emplace_back(static_cast<double>((first + last) * history.epochs.size()) / 2 /
                            static_cast<double>(losses.size()),
                        std::accumulate(&losses[first], losses.data() + last, 0.0) /
                            static_cast<double>(last - first));
  }
  return points;
}

std::string loss_chart(const History& history) {
  if (history.epochs.empty()) return "";
  std::vector<Line> lines{{"training", training_curve(history)}, {"validation", {}}};
  for (size_t i = 0; i < history.epochs.size(); ++i) {
    if (const auto& loss = history.epochs[i].validation_loss)
      lines[1].points.emplace_back(i + 1, *loss);
  }
  if (lines[1].points.empty()) lines.pop_back();
  return "<h2>Loss</h2>\n" + chart(lines, "epoch", "loss", 830) + legend(lines);
}

/// The ROC and precision-recall curves of the first classes; of two, only the second counts.
std::string curves(const Evaluation& evaluation) {
  std::vector<Line> roc;
  std::vector<Line> precision;
  const size_t count = evaluation.curves.size();
  size_t i = count == 2 && !evaluation.confusion.empty() ? 1 : 0;
  for (; i < count && roc.size() < kMostLines; ++i) {
    const Evaluation::Curve& curve = evaluation.curves[i];
    if (curve.recall.empty()) continue;
    roc.push_back({evaluation.names[i], {{0, 0}}});
    precision.emplace_back();
    for (size_t j = 0; j < curve.recall.size(); ++j) {
      roc.back().points.emplace_back(curve.false_alarm_rate[j], curve.recall[j]);
      precision.back().points.emplace_back(curve.recall[j], curve.precision[j]);
    }
  }
  if (roc.empty()) return "";
  return fmt::format("<h2>ROC and precision-recall curves{}</h2>\n", i < count ? ", in part" : "") +
         chart(roc, "false alarm rate", "recall", 410) +
         chart(precision, "recall", "precision", 410) + legend(roc);
}

std::string calibration(const Evaluation& evaluation) {
  std::vector<Line> lines{{"measured", {}}, {"ideal", {{0, 0}, {1, 1}}}};
  for (const std::vector<double>& bin : evaluation.reliability) {
    if (bin[0] > 0) lines[0].points.emplace_back(bin[1], bin[2]);
  }
  if (lines[0].points.empty()) return "";
  return "<h2>Calibration</h2>\n" + chart(lines, "confidence", "accuracy", 410) + legend(lines);
}

std::string metrics(const std::string& title, const Evaluation* before, const Evaluation& after) {
  std::string rows = before != nullptr ? row_of({"", "before", "after"}, "th") : "";
  for (const auto& [name, value] : after.metrics) {
    std::vector<std::string> cells{name, metric_text(name, value)};
    if (before != nullptr) cells.insert(cells.begin() + 1, metric_text(name, (*before)[name]));
    rows += row_of(cells);
  }
  return section(title, "", rows);
}

std::string details_section(const Evaluation& evaluation) {
  if (evaluation.names.size() < 2 || evaluation.names.size() > 5 * kMostClasses) return "";
  std::string rows;
  for (const auto& cells : details_of(evaluation))
    rows += row_of(cells, rows.empty() ? "th" : "td");
  return section("In detail", "", rows);
}

std::string confusion(const Evaluation& evaluation) {
  const auto& matrix = evaluation.confusion;
  const auto total = [&](size_t i) {
    return std::accumulate(matrix[i].begin(), matrix[i].end(), int64_t{0});
  };
  std::vector<size_t> shown;
  for (size_t i = 0; i < matrix.size(); ++i) {
    if (matrix.size() <= kMostClasses || (total(i) > 0 && shown.size() < kMostClasses))
      shown.push_back(i);
  }
  if (shown.empty()) return "";
  std::vector<std::string> heading{"is \\ taken for"};
  for (const size_t i : shown) heading.push_back(evaluation.names[i]);
  std::string rows = row_of(heading, "th");
  for (const size_t i : shown) {
    rows += fmt::format("<tr><th>{}</th>", escaped(evaluation.names[i]));
    for (const size_t j : shown) {
      const double share =
          static_cast<double>(matrix[i][j]) / static_cast<double>(std::max<int64_t>(total(i), 1));
      rows +=
          fmt::format("<td style=\"background:rgba({},{:.2f})\">{}</td>",
                      i == j ? "47,111,208" : "217,115,13", 0.6 * std::sqrt(share), matrix[i][j]);
    }
    rows += "</tr>\n";
  }
  return section(shown.size() == matrix.size() ? "Confusion matrix" : "Confusion matrix, in part",
                 "matrix", rows);
}

std::string thumbnail(const std::string& path) {
  constexpr int64_t kSide = 64;
  const Array picture = data::read_picture(path);
  const data::CropBox whole{0, 0, static_cast<double>(picture.shape[0]),
                            static_cast<double>(picture.shape[1])};
  return "<td>" + image(clone(data::resample(picture, whole, kSide, kSide), DType::kUInt8)) +
         "</td>";
}

std::string worst(const Evaluation& evaluation, bool pictures) {
  if (evaluation.worst.empty()) return "";
  std::string rows = row_of({"example", "label", "prediction", "loss"}, "th");
  for (const Evaluation::Example& example : evaluation.worst) {
    std::string row = row_of(
        {example.name, example.label, example.prediction, metric_text("loss", example.loss)});
    if (pictures) row.insert(row.rfind("</tr>"), thumbnail(example.name));
    rows += row;
  }
  return section("The worst examples", "words", rows);
}

}  // namespace

}  // namespace tasks

using namespace tasks;

std::string Report::to_html() const {
  std::string body = "<table class=\"words\">\n";
  for (const auto& [name, value] : settings) body += row_of({name, value});
  body += "</table>\n" + loss_chart(history);
  for (size_t i = 0; i < after.size(); ++i) {
    const Evaluation& found = after[i];
    const std::string heading =
        fmt::format("{}, on {}", objectives[i].output.name(), counted(found.examples, "example"));
    body += metrics(heading, before.empty() ? nullptr : &before[i], found) +
            details_section(found) + confusion(found) + curves(found) + calibration(found) +
            worst(found, pictures);
  }
  if (!notes.empty()) body += "<h2>The data</h2>\n<ul>\n";
  for (const std::string& text : notes) body += fmt::format("<li>{}</li>\n", escaped(text));
  return page(title, body + (notes.empty() ? "" : "</ul>\n"));
}

}  // namespace pullback
