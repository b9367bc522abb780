#include "report.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/picture.h"
#include "objectives.h"

namespace pullback::cli {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --line: #8884; --blue: #2f6fd0; --orange: #d9730d }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 860px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; overflow-wrap: anywhere } h2 { font-size: 1.15em; margin-top: 2em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } .wide { overflow-x: auto }
td, th { padding: .25em .8em; border-bottom: 1px solid var(--line); text-align: right }
td:first-child, th:first-child, .words td, .words th { text-align: left; overflow-wrap: anywhere }
.matrix td, .matrix th { padding: .25em .5em; border: 0 } li { overflow-wrap: anywhere }
svg { max-width: 100% } svg text { font-size: 12px; fill: currentColor } img { display: block }
)";

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const bool special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    result += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return result;
}

std::string row_of(const std::vector<std::string>& cells, std::string_view tag = "td") {
  std::string html = "<tr>";
  for (const std::string& cell : cells) html += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
  return html + "</tr>\n";
}

std::string section(std::string_view title, std::string_view style, const std::string& rows) {
  return fmt::format("<h2>{}</h2>\n<div class=\"wide\"><table class=\"{}\">\n{}</table></div>\n",
                     escaped(title), style, rows);
}

using Points = std::vector<std::pair<double, double>>;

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

std::string loss_chart(const Report& report) {
  const History& history = report.history;
  if (history.epochs.empty()) return "";
  const Points training = training_curve(history);
  Points validation;
  for (size_t i = 0; i < history.epochs.size(); ++i) {
    if (const auto& loss = history.epochs[i].validation_loss) validation.emplace_back(i + 1, *loss);
  }
  double low = 0;
  double high = 1e-30;
  for (const Points& points : {training, validation}) {
    for (const auto& point : points) {
      low = std::min(low, point.second);
      high = std::max(high, point.second);
    }
  }
  // The four steps of the grid are round numbers.
  const double unit = std::pow(10, std::floor(std::log10((high - low) / 4)));
  high = low + 4 * unit * std::ceil((high - low) / 4 / unit);
  const auto epochs = static_cast<int64_t>(history.epochs.size());
  const auto x = [&](double epoch) { return 70 + 740 * epoch / static_cast<double>(epochs); };
  const auto y = [&](double loss) { return 260 - 230 * (loss - low) / (high - low); };
  std::string svg;
  for (int i = 0; i <= 4; ++i) {
    const double loss = low + (high - low) * i / 4;
    svg += fmt::format(
        R"svg(<path d="M70 {0:.1f}H810" stroke="var(--line)"/><text x="62" y="{0:.1f}" dy="4" text-anchor="end">{1:.3g}</text>)svg",
        y(loss), loss);
  }
  for (int64_t epoch = 0; epoch <= epochs; epoch += divide_up(epochs, 10)) {
    svg += fmt::format(R"(<text x="{:.1f}" y="278" text-anchor="middle">{}</text>)",
                       x(static_cast<double>(epoch)), epoch);
  }
  const auto draw = [&](const Points& points, const char* colour, const char* name, int place) {
    if (points.empty()) return;
    std::string line;
    for (const auto& [epoch, loss] : points) {
      line += fmt::format("{:.1f},{:.1f} ", x(epoch), y(loss));
      if (points.size() > 40) continue;
      svg += fmt::format(R"svg(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="var(--{})"/>)svg",
                         x(epoch), y(loss), colour);
    }
    svg += fmt::format(
        R"svg(<polyline points="{0}" fill="none" stroke="var(--{1})" stroke-width="1.5"/><text x="{3}" y="16" style="fill:var(--{1})">{2}</text>)svg",
        line, colour, name, place);
  };
  draw(training, "blue", "training", 70);
  draw(validation, "orange", "validation", 140);
  return "<h2>Loss</h2>\n<svg viewBox=\"0 0 830 300\" role=\"img\" aria-label=\"Loss by epoch\">" +
         svg + R"(<text x="440" y="296" text-anchor="middle">epoch</text></svg>)" + '\n';
}

std::string measures(const std::string& title, const Evaluation* before, const Evaluation& after) {
  std::string rows = before != nullptr ? row_of({"", "before", "after"}, "th") : "";
  for (const auto& [name, value] : after.measures) {
    std::vector<std::string> cells{name, measure_text(name, value)};
    if (before != nullptr) cells.insert(cells.begin() + 1, measure_text(name, (*before)[name]));
    rows += row_of(cells);
  }
  return section(title, "", rows);
}

constexpr size_t kMostClasses = 40;

std::string details(const Evaluation& evaluation) {
  if (evaluation.names.size() < 2 || evaluation.names.size() > 5 * kMostClasses) return "";
  std::vector<std::string> cells{""};
  for (const auto& entry : evaluation.details) cells.push_back(entry.first);
  std::string rows = row_of(cells, "th");
  for (size_t i = 0; i < evaluation.names.size(); ++i) {
    cells = {evaluation.names[i]};
    for (const auto& [name, values] : evaluation.details)
      cells.push_back(measure_text(name, values[i]));
    rows += row_of(cells);
  }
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

std::string base64(std::string_view bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 3) {
    unsigned group = 0;
    for (size_t j = i; j < i + 3; ++j)
      group = group << 8 | (j < bytes.size() ? static_cast<unsigned char>(bytes[j]) : 0);
    for (size_t j = 0; j < 4; ++j)
      text += i + j <= bytes.size() ? kDigits[group >> (18 - 6 * j) & 63] : '=';
  }
  return text;
}

/// A small copy of a picture, as a BMP: a header, and then rows of BGR from the bottom up.
std::string thumbnail(const std::string& path) {
  constexpr std::int32_t kSide = 64;
  const Array picture = data::read_picture(path);
  const Array small = data::resample(
      picture, {0, 0, static_cast<double>(picture.shape[0]), static_cast<double>(picture.shape[1])},
      kSide, kSide);
  constexpr std::int32_t kHeader[] = {
      54 + 3 * kSide * kSide, 0, 54, 40, kSide, kSide, 1 | 24 << 16, 0, 0, 0, 0, 0, 0};
  std::string bytes = "BM" + std::string(reinterpret_cast<const char*>(kHeader), sizeof(kHeader));
  for (int64_t y = kSide; y-- > 0;) {
    for (int64_t x = 0; x < kSide; ++x) {
      for (int64_t channel = 3; channel-- > 0;) {
        bytes += static_cast<char>(std::lround(small.as<float>()[(y * kSide + x) * 3 + channel]));
      }
    }
  }
  return fmt::format("<td><img alt=\"\" src=\"data:image/bmp;base64,{}\"></td>", base64(bytes));
}

std::string worst(const Evaluation& evaluation, bool pictures) {
  if (evaluation.worst.empty()) return "";
  std::string rows = row_of({"example", "label", "prediction", "loss"}, "th");
  for (const Evaluation::Example& example : evaluation.worst) {
    std::string row = row_of(
        {example.name, example.label, example.prediction, measure_text("loss", example.loss)});
    if (pictures) row.insert(row.rfind("</tr>"), thumbnail(example.name));
    rows += row;
  }
  return section("The worst examples", "words", rows);
}

}  // namespace

std::string to_html(const Report& report) {
  std::string html = fmt::format(
      "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width\">\n"
      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
      "'unsafe-inline'; img-src data:\">\n"
      "<title>{0}</title>\n<style>{1}</style>\n<h1>{0}</h1>\n<table class=\"words\">\n",
      escaped(report.title), kStyle);
  for (const std::vector<std::string>& setting : report.settings) html += row_of(setting);
  html += "</table>\n" + loss_chart(report);
  for (size_t i = 0; i < report.after.size(); ++i) {
    const Evaluation& after = report.after[i];
    const std::string title = fmt::format("{}, on {}", report.objectives[i].output.name(),
                                          counted(after.examples, "example"));
    html += measures(title, report.before.empty() ? nullptr : &report.before[i], after) +
            details(after) + confusion(after) + worst(after, report.pictures);
  }
  if (!report.notes.empty()) html += "<h2>The data</h2>\n<ul>\n";
  for (const std::string& text : report.notes) html += fmt::format("<li>{}</li>\n", escaped(text));
  return html + (report.notes.empty() ? "" : "</ul>\n") + "</html>\n";
}

}  // namespace pullback::cli
